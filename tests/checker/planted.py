"""Spoils a sound history in one way at a time, to prove that each invariant can fail.

The erasures, marks and holds that this needs are planted too, so it does not matter which faults struck.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from history import BLANK, SECRETS, Delivery, History, Mark, Sighting, Span
from records import NUMBERS, RECORDS, is_spared

ATOM = "atom guarded"


def swapped(history: History, swaps: dict[str, list[Delivery]]) -> History:
    """All of a route's clients see the fault, so comparing them would not show it. The keys are entries' ids."""
    streams = {
        name: replace(stream, deliveries=[new for old in stream.deliveries for new in swaps.get(old.id, [old])])
        for name, stream in history.streams.items()
    }
    return replace(history, streams=streams)


def with_page(history: History, page: Sighting) -> History:
    stream = history.streams[ATOM]
    return replace(history, streams=history.streams | {ATOM: replace(stream, pages=[*stream.pages, page])})


def planted(history: History) -> Iterator[tuple[str, History]]:
    """Gives words that a violation must then have, and the spoiled history."""
    whole = [one for one in history.streams[ATOM].deliveries if one.token != BLANK]
    # No real erasure or mark can excuse what happens to these.
    entries = [one for one in whole if is_spared(history.changes[one.token].record)]
    first = entries[0]
    record = history.changes[first.token].record
    later = next(one for one in entries[1:] if history.changes[one.token].record == record)
    yield from of_entries(history, first, later)
    yield from of_erasures(history, first, later)
    yield from of_marks(history, first, later)
    yield from of_guards(history, first)


def of_entries(history: History, first: Delivery, later: Delivery) -> Iterator[tuple[str, History]]:
    yield f"lost {first.token}", swapped(history, {first.id: []})
    yield "doubled", swapped(history, {first.id: [first, first._replace(id="another")]})
    yield "reordered", swapped(history, {first.id: [later], later.id: [first]})
    yield "invented", swapped(history, {first.id: [first, first._replace(id="another", token="rolled back")]})
    wards = [[token for token in tokens if token != first.token] for tokens in history.wards]
    yield f"other entries than its share: ['{first.token}']", replace(history, wards=wards)
    yield "changed page", with_page(history, Sighting(1, [later], True))


def of_erasures(history: History, first: Delivery, later: Delivery) -> Iterator[tuple[str, History]]:
    change = history.changes[first.token]
    erased = replace(history, erasures=history.erasures | {(change.owner, 0): change.written})
    for name in ("atom erasures guarded", "reader", "file", "webhook"):
        yield f"{name}: missed the tombstone", erased

    reader = history.streams["reader"]
    tombstone = Delivery("tombstone", change.owner, change.written, change.written, seq=2**62)
    told = history.streams | {"reader": replace(reader, tombstones=[*reader.tombstones, tombstone])}
    yield "got a tombstone too many", replace(history, streams=told)
    yield "last atom guarded: served after its erasure", replace(erased, streams=told)

    # An erased entry must keep its place.
    last = history.streams["last atom guarded"]
    gone = replace(last, deliveries=[one for one in last.deliveries if one.id != first.id])
    yield "other ids", replace(erased, streams=history.streams | {"last atom guarded": gone})

    # An erasure that comes after the gap does not excuse it.
    too_late = history.erasures | {(change.owner, 0): later.ended + 1}
    yield f"{ATOM}: lost {first.token}", replace(swapped(history, {first.id: []}), erasures=too_late)

    # Erasing subject 7 takes another subject's record 7 with it.
    number = next(number for number in NUMBERS if RECORDS[int(number)].owner != number)
    namesake = history.changes | {first.token: change._replace(record=int(number), era=0)}
    overreached = replace(history, changes=namesake, erasures=history.erasures | {(number, 0): change.written})
    yield "blanked for no reason", with_page(overreached, Sighting(0, [first._replace(token=BLANK)], False))


def of_marks(history: History, first: Delivery, later: Delivery) -> Iterator[tuple[str, History]]:
    owner = history.changes[first.token].owner
    always = Mark(owner, "access", -math.inf, -math.inf, math.inf, math.inf)
    for name in (ATOM, "reader", "file", "webhook"):
        yield f"{name}: served under a mark", replace(history, marks=[always, *history.marks])

    # A mark for access must give back all that it withheld.
    lifted = always._replace(lifting=-math.inf, lifted=later.ended)
    lost = replace(swapped(history, {first.id: []}), marks=[lifted, *history.marks])
    yield f"last atom guarded: lost {first.token}", lost

    restriction = lifted._replace(kind="restriction", unrecorded=frozenset([first.token]))
    yield "recorded under a restriction", replace(history, marks=[restriction, *history.marks])


def of_guards(history: History, first: Delivery) -> Iterator[tuple[str, History]]:
    change = history.changes[first.token]
    for secret, guard in SECRETS.items():
        changes = history.changes | {first.token: change._replace(secret=secret)}
        yield f"leaked past {guard}", replace(history, changes=changes)
    yield "routed while the route was held", replace(history, holds=[Span(change.written - 1, first.ended + 1)])
