"""What the clients saw, and whether that keeps feedweir's promises."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Change(NamedTuple):
    record: int
    version: int
    is_secret: bool


class Delivery(NamedTuple):
    id: str
    token: str


class Sighting(NamedTuple):
    number: int
    ids: list[str]
    has_next: bool


@dataclass
class Stream:
    """One client's entries, as they arrived."""

    route: str
    may_repeat: bool
    deliveries: list[Delivery] = field(default_factory=list)
    pages: list[Sighting] = field(default_factory=list)
    # Broken promises that the client met with itself.
    complaints: list[str] = field(default_factory=list)


@dataclass
class History:
    # By token: every change that committed.
    changes: dict[str, Change] = field(default_factory=dict)
    streams: dict[str, Stream] = field(default_factory=dict)

    def due(self, stream: Stream) -> set[str]:
        """The route `guarded` has a filter against secrets."""
        return {token for token, change in self.changes.items() if stream.route != "guarded" or not change.is_secret}


def violations(history: History) -> Iterator[str]:
    orders: dict[str, list[Delivery]] = {}
    for name, stream in history.streams.items():
        firsts = list(dict.fromkeys(stream.deliveries))
        yield from (
            f"{name}: {found}"
            for found in (*in_entries(history, stream, firsts), *in_pages(stream), *stream.complaints)
        )
        if orders.setdefault(stream.route, firsts) != firsts:
            yield f"{name}: other ids or another order than the route's other clients"


def in_entries(history: History, stream: Stream, firsts: list[Delivery]) -> Iterator[str]:
    due, seen = history.due(stream), set()
    versions: dict[int, int] = {}
    for _, token in firsts:
        if token not in due:
            yield f"invented or leaked {token}"
        elif token in seen:
            yield f"doubled {token}, under a second id"
        else:
            record, version, _ = history.changes[token]
            if version < versions.get(record, 0):
                yield f"reordered {token}: version {version} of record {record} after {versions[record]}"
            versions[record] = version
        seen.add(token)
    yield from (f"lost {token}" for token in due - seen)
    if not stream.may_repeat and len(firsts) < len(stream.deliveries):
        yield f"doubled {len(stream.deliveries) - len(firsts)} deliveries"


def in_pages(stream: Stream) -> Iterator[str]:
    last: dict[int, Sighting] = {}
    for now in stream.pages:
        before = last.get(now.number, now)
        if now.ids[: len(before.ids)] != before.ids or (before.has_next and now != before):
            yield f"changed page {now.number}"
        last[now.number] = now


def planted(history: History) -> Iterator[tuple[str, History]]:
    """A sound history, with one fault put in. All of a route's clients see it, so comparing them would not show it."""
    entries = history.streams["atom guarded"].deliveries
    first = entries[0]
    later = next(one for one in entries[1:] if history.changes[one.token].record == history.changes[first.token].record)
    secret = next(token for token, change in history.changes.items() if change.is_secret)
    faults: dict[str, dict[Delivery, list[Delivery]]] = {
        "lost": {first: []},
        "doubled": {first: [first, first._replace(id="another")]},
        "reordered": {first: [later], later: [first]},
        "invented": {first: [first, Delivery("another", "rolled back")]},
        "leaked": {first: [first, Delivery("another", secret)]},
    }
    for fault, swaps in faults.items():
        spoiled = copy.deepcopy(history)
        for stream in spoiled.streams.values():
            stream.deliveries = [new for old in stream.deliveries for new in swaps.get(old, [old])]
        yield fault, spoiled
    spoiled = copy.deepcopy(history)
    spoiled.streams["atom guarded"].pages.append(Sighting(1, [later.id], True))
    yield "changed page", spoiled
