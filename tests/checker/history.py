"""What was done, and what the clients saw. All times are those of `time.monotonic`."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from records import RECORDS

# An Atom entry that is erased or withheld has this in place of its token.
BLANK = "00000000-0000-0000-0000-000000000000"
# The route `guarded` has a filter against each of these attributes.
SECRETS = {"secret": "the guard's settings", "drop": "the site's own plugin"}


class Change(NamedTuple):
    record: int
    version: int
    # This is one of `SECRETS`, or empty.
    secret: str
    # Its owner had been erased this many times.
    era: int
    # Its row was inserted after this time.
    written: float

    @property
    def owner(self) -> str:
        return RECORDS[self.record].owner


class Mark(NamedTuple):
    """It surely held from `confirmed` to `lifting`, and may have from `asked` to `lifted`."""

    owner: str
    kind: str
    asked: float
    confirmed: float
    lifting: float
    lifted: float
    # The changes with these tokens both entered and left the outbox while a restriction surely held.
    unrecorded: frozenset[str] = frozenset()


class Span(NamedTuple):
    began: float
    ended: float


class Delivery(NamedTuple):
    id: str
    # A tombstone has the erased id here, in small letters.
    token: str
    # feedweir decided to send it between these two times.
    began: float
    ended: float
    # Atom does not tell it.
    seq: int = 0


class Sighting(NamedTuple):
    number: int
    entries: list[Delivery]
    has_next: bool


def ward_of(token: str, wards: int) -> int:
    return int(token[:8], 16) % wards


@dataclass
class Stream:
    """One client's entries, as they arrived."""

    route: str
    may_repeat: bool = False
    # An Atom client reads one category. A reader or a sink has none, and gets them all.
    category: str | None = None
    # The client asked for nothing before this time.
    since: float = -math.inf
    deliveries: list[Delivery] = field(default_factory=list)
    tombstones: list[Delivery] = field(default_factory=list)
    pages: list[Sighting] = field(default_factory=list)
    # Broken promises that the client met with itself.
    complaints: list[str] = field(default_factory=list)

    def served(self) -> list[Delivery]:
        """An Atom client is served more than is new to it."""
        looked_at = [entry for page in self.pages for entry in page.entries]
        return self.deliveries + looked_at if self.category == "record" else self.deliveries


@dataclass
class History:
    # By token: every change that committed.
    changes: dict[str, Change] = field(default_factory=dict)
    # By owner and by the era that it ended: a time before each erasure committed.
    erasures: dict[tuple[str, int], float] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    # In each of these, a lone node had said that `guarded` was held, and the cause was still there.
    holds: list[Span] = field(default_factory=list)
    streams: dict[str, Stream] = field(default_factory=dict)
    # In the end, each ward's route had the entries with these tokens.
    wards: list[list[str]] = field(default_factory=list)
    # Broken promises that an admin met with.
    complaints: list[str] = field(default_factory=list)

    def due(self, route: str) -> set[str]:
        return {token for token, change in self.changes.items() if route != "guarded" or not change.secret}

    def may_be_erased(self, change: Change, by: float) -> bool:
        return self.erasures.get((change.owner, change.era), math.inf) < by

    def possible_marks(self, change: Change, began: float, ended: float) -> set[str]:
        """Gives the kinds of mark that may have covered the change at some time between the two."""
        owner = change.owner
        return {mark.kind for mark in self.marks if mark.owner == owner and mark.asked < ended and began < mark.lifted}
