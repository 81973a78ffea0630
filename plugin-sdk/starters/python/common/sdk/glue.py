"""Joins the SDK to the bindings that componentize-py generates. Plugins do not use it.

The bindings trap on an exception and on a value of the wrong type, so neither may
reach them.
"""

import json
import random
from collections.abc import Callable
from importlib import import_module
from typing import Generic, TypeVar

from componentize_py_types import Err
from wit_world.imports import log as wit_log
from wit_world.imports import types as wit

from . import log, settings, zones
from .description import describe as describe_plugin
from .errors import describe
from .model import Event, Feed, Link

P = TypeVar("P")
T = TypeVar("T")

# datetime.strptime imports it on first use, when there are no files to import from.
import_module("_strptime")


class Instance(Generic[P]):
    """The author's plugin, once it has its settings."""

    plugin: P

    def __init__(self) -> None:
        # The plugin may ask for a time zone as it is imported.
        zones.install()
        self.cls: type[P] = import_module("plugin").Plugin
        self.description = describe_plugin(self.cls)

    def configure(self, given: str) -> None:
        log.sink = _log
        # Each instance starts from the memory of the build, with the seed of the build.
        random.seed()
        self.plugin = guard(lambda: settings.read(self.cls, json.loads(given)))


def guard(body: Callable[[], T]) -> T:
    try:
        return body()
    except BaseException as error:  # noqa: BLE001 (sys.exit() must not trap either)
        message = describe(error)
    raise Err(_printable(message))


def _log(level: str, message: str) -> None:
    wit_log.log(wit_log.Level[level.upper()], _printable(message))


def _printable(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()


def event_in(event: wit.Event) -> Event:
    return Event(
        kind=event.kind,
        action=event.action,
        uuid=event.uuid,
        id=event.id,
        source=event.source,
        subject=event.subject,
        time=event.time,
        attributes=dict(event.attributes),
        title=event.title,
        links=links_in(event.links),
        tags=event.tags,
    )


def feed_in(feed: wit.Feed) -> Feed:
    return Feed(feed.title, feed.category, links_in(feed.link_templates), feed.config)


def links_in(links: list[wit.Link]) -> list[Link]:
    return [Link(link.name, link.href) for link in links]


def links_out(links: list[Link], what: str) -> list[wit.Link]:
    checked = (expect(link, Link, "a link") for link in expect(links, list, what))
    return [
        wit.Link(text(link.name, "a link's name"), text(link.href, "a link's href"))
        for link in checked
    ]


def tags_out(tags: list[str]) -> list[str]:
    return [text(tag, "a tag") for tag in expect(tags, list, "the tags")]


def text(value: object, what: str) -> str:
    string = expect(value, str, what)
    if not string.isascii():
        # Raises on half a surrogate pair, which UTF-8 cannot carry.
        string.encode()
    return string


def expect(value: object, cls: type[T], what: str) -> T:
    if not isinstance(value, cls):
        raise TypeError(f"{what} must be {cls.__name__}, not {type(value).__name__}")
    return value
