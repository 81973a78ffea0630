"""Write a feedweir plugin in Python.

A plugin is a dataclass named `Plugin` in plugin.py that extends `Filter`,
`FeedBuilder`, `FeedWriter` or `Processor`. Its fields are its settings, and are checked
against their annotations; an exception in `__post_init__` refuses them too.

Import at the top of the file: only what is imported during the build is packed. Name
packages in requirements.txt.
Nothing here needs WebAssembly, so plugin.py can be tested with any Python 3.10 or later.
"""

from abc import ABC, abstractmethod

from . import log
from .model import Drop, Entry, Event, Feed, Keep, Link, Verdict, drop, keep
from .processing import Get, Message, Published, Reply
from .selector import Condition, Selector, attribute, field
from .template import encode

__all__ = [
    "Condition",
    "Drop",
    "Entry",
    "Event",
    "Feed",
    "FeedBuilder",
    "FeedWriter",
    "Filter",
    "Get",
    "Keep",
    "Link",
    "Message",
    "Processor",
    "Published",
    "Reply",
    "Selector",
    "Verdict",
    "attribute",
    "drop",
    "encode",
    "field",
    "keep",
    "log",
]


class Filter(ABC):
    """Decides whether an event goes out."""

    @abstractmethod
    def evaluate(self, event: Event) -> Verdict:
        """Judges one event. An exception parks it."""

    def select(self) -> Selector | None:
        """Says which events `evaluate` may keep. It is not called for the others."""
        return None


class FeedBuilder(ABC):
    """Builds the links of an event that passed the filters."""

    @abstractmethod
    def links(self, event: Event, feed: Feed) -> list[Link]:
        """Gives the links in their published order. An exception parks the event."""


class FeedWriter(ABC):
    """Decides what is published for an event that passed the filters."""

    @abstractmethod
    def write(self, event: Event, feed: Feed, draft: Entry) -> list[Entry]:
        """Gives the entries that replace the draft. An exception parks the event."""


class Processor(ABC):
    """Turns an entry and its record into what a sink's destination wants."""

    @abstractmethod
    def process(
        self, entry: Published, record: Reply | None, get: Get
    ) -> list[Message]:
        """Gives none, one or several messages. An exception parks the entry.

        There is no record if it has been deleted, or if the sink has no `fetch`.
        """
