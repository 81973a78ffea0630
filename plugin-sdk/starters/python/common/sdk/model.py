"""What feedweir and a plugin hand to each other. wit/plugin.wit describes each field."""

import json
from dataclasses import dataclass, field
from typing import Any

from .template import fill


@dataclass(slots=True)
class Link:
    """A named way to fetch a record."""

    name: str
    href: str


@dataclass(slots=True)
class Event:
    """One change to one resource, as a source reported it."""

    kind: str
    action: str
    uuid: str
    id: str = ""
    source: str = ""
    subject: str | None = None
    time: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    title: str | None = None
    links: list[Link] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)

    def value(self, name: str) -> str | None:
        """What `{name}` stands for: the `uuid`, the `subject` or an attribute."""
        if name == "uuid":
            return self.uuid
        return self.subject if name == "subject" else self.attributes.get(name)

    def fill(self, template: str) -> str:
        """Fills `{uuid}`, `%s`, `{subject}` and `{ATTRIBUTE}`, each percent-encoded.

        A placeholder with no value stays, and feedweir parks an event whose link
        still has one.
        """
        return fill(template, self.value)


@dataclass(slots=True)
class Feed:
    """The item of the feed configuration that the event's kind selected."""

    title: str
    category: str
    link_templates: list[Link] = field(default_factory=list)
    config: str = "{}"

    def links(self, event: Event) -> list[Link]:
        """The links that feedweir gives with no builder.

        They are the templates filled from the event or, if there are none, the links
        that the event came with.
        """
        if not self.link_templates:
            return [Link(link.name, link.href) for link in event.links]
        return [Link(link.name, event.fill(link.href)) for link in self.link_templates]

    def read_config(self) -> dict[str, Any]:
        """Reads the feed's JSON object, for members of your own."""
        config: dict[str, Any] = json.loads(self.config)
        return config


@dataclass(slots=True)
class Entry:
    """What a route publishes. Its subject and time are the event's."""

    kind: str
    action: str
    uuid: str
    title: str
    category: str
    links: list[Link] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    content: str | None = None


@dataclass(slots=True)
class Keep:
    """What `keep` gives."""

    tags: list[str]


@dataclass(slots=True)
class Drop:
    """What `drop` gives."""

    reason: str | None


Verdict = Keep | Drop


def keep(*tags: str) -> Keep:
    """Lets the event go on to the next filter, with tags to add to its entry."""
    return Keep(list(tags))


def drop(reason: str | None = None) -> Drop:
    """Publishes nothing, with a reason for the admin."""
    return Drop(reason)
