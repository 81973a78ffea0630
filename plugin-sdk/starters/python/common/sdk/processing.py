"""What feedweir and a processor hand to each other. wit/plugin.wit says more."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .model import Link


@dataclass(slots=True)
class Published:
    """An entry, as its route has published it."""

    kind: str
    action: str
    uuid: str
    id: str = ""
    subject: str | None = None
    time: str = ""
    title: str = ""
    category: str = ""
    links: list[Link] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    content: str | None = None


@dataclass(slots=True)
class Reply:
    """What a server answered. The body is `bytes` only if it is not UTF-8."""

    status: int
    body: str | bytes = ""
    content_type: str | None = None

    def json(self) -> Any:
        """Reads the body as JSON. It raises if the status is no 2xx."""
        if not 200 <= self.status < 300:
            raise ValueError(f"the server answered {self.status}")
        return json.loads(self.body)


@dataclass(slots=True)
class Message:
    """A request to a webhook, a message to a broker, or a line of a file.

    A dict or a list as the body is sent as JSON.
    """

    body: str | bytes | dict[str, Any] | list[Any]
    method: str | None = None
    path: str | None = None
    key: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


# GETs a path, with any query, below the URL of one of the sink's servers. Put each
# value in with `encode`. If the server is down, this never returns: the processor is
# called again later.
Get = Callable[[Literal["fetch", "destination"], str], Reply]
