"""Whether a history keeps feedweir's promises. What is not known for sure counts in feedweir's favour."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from history import BLANK, SECRETS, Delivery, History, Mark, Sighting, Stream, ward_of


def violations(history: History) -> Iterator[str]:
    yield from history.complaints
    yield from in_wards(history)
    tokens = {route: known_tokens(history, route) for route in {one.route for one in history.streams.values()}}
    recorded = {token for known in tokens.values() for token in known.values()}
    erased = known_erasures(history)
    for name, stream in history.streams.items():
        found: list[Iterable[str]] = [stream.complaints, in_pages(stream)]
        if stream.category != "record":
            found += [in_tombstones(history, stream)]
        if stream.category != "erasure":
            found += [
                in_entries(history, stream),
                in_losses(history, stream, recorded),
                in_route(history, stream, tokens[stream.route]),
                in_blanks(history, stream, tokens[stream.route]),
                in_erasures(history, stream, erased),
                in_marks(history, stream),
                in_holds(history, stream),
            ]
        yield from (f"{name}: {one}" for one in dict.fromkeys(chain(*found)))


def in_wards(history: History) -> Iterator[str]:
    """Each ward's route must have exactly its share of the route `all`, which has no filter."""
    shares: dict[int, list[str]] = defaultdict(list)
    for one in history.streams["last atom all"].deliveries:
        if one.token in history.changes:
            shares[ward_of(one.token, len(history.wards))].append(one.token)
    for ward, tokens in enumerate(history.wards):
        if tokens != shares[ward]:
            odd = sorted(set(tokens) ^ set(shares[ward])) or "their order or number"
            yield f"ward {ward} has other entries than its share: {odd}"


def firsts(deliveries: list[Delivery]) -> list[Delivery]:
    first: dict[tuple[str, str], Delivery] = {}
    for one in deliveries:
        first.setdefault((one.id, one.token), one)
    return list(first.values())


def known_tokens(history: History, route: str) -> dict[str, str]:
    """By id: the token of each entry that some client saw whole."""
    streams = (stream for stream in history.streams.values() if stream.route == route)
    return {one.id: one.token for stream in streams for one in stream.served() if one.token != BLANK}


def by_era(stream: Stream) -> dict[tuple[str, int], Delivery]:
    """Whoever has an owner's second tombstone knows that two eras are over."""
    counts: Counter[str] = Counter()
    tombstones = {}
    for one in firsts(stream.tombstones):
        tombstones[one.token, counts[one.token]] = one
        counts[one.token] += 1
    return tombstones


def known_erasures(history: History) -> dict[tuple[str, int], float]:
    """By owner and era: when the first client had the tombstone."""
    known: dict[tuple[str, int], float] = {}
    for stream in history.streams.values():
        for era, one in by_era(stream).items():
            known[era] = min(one.ended, known.get(era, math.inf))
    return known


def in_order(history: History, stream: Stream) -> list[Delivery]:
    """A cursor that was not saved comes back to an entry that a mark withheld before. Only that may come late."""
    ordered: list[Delivery] = []
    for one in firsts(stream.deliveries):
        change = history.changes.get(one.token)
        is_late = bool(ordered) and one.seq < ordered[-1].seq
        # A node that was frozen may also finish a delivery of what its successor left out as erased.
        if (
            is_late
            and change
            and (history.possible_marks(change, change.written, one.ended) or history.may_be_erased(change, one.ended))
        ):
            bisect.insort(ordered, one, key=lambda other: other.seq)
        else:
            ordered.append(one)
    return ordered


def in_entries(history: History, stream: Stream) -> Iterator[str]:
    due, seen = history.due(stream.route), {BLANK}
    for token in (one.token for one in stream.served() if one.token not in due and one.token != BLANK):
        change = history.changes.get(token)
        yield f"leaked past {SECRETS[change.secret]}: {token}" if change else f"invented {token}"
    versions: dict[int, int] = {}
    ordered = in_order(history, stream)
    for token in (one.token for one in ordered if one.token in due):
        if token in seen:
            yield f"doubled {token}, under a second id"
        else:
            record, version, *_ = history.changes[token]
            if version < versions.get(record, 0):
                yield f"reordered {token}: version {version} of record {record} after {versions[record]}"
            versions[record] = version
        seen.add(token)
    if not stream.may_repeat and len(ordered) < len(stream.deliveries):
        yield f"doubled {len(stream.deliveries) - len(ordered)} deliveries"


def in_losses(history: History, stream: Stream, recorded: set[str]) -> Iterator[str]:
    """An erasure or a mark excuses a gap only if it came before the client had a later version of the record."""
    arrived = {one.token: one.ended for one in reversed(stream.deliveries)}
    passed: dict[int, float] = {}
    for token in sorted(history.due(stream.route), key=lambda token: -history.changes[token].version):
        change = history.changes[token]
        by = passed.get(change.record, math.inf)
        if token in arrived:
            passed[change.record] = min(by, arrived[token])
        elif not (
            history.may_be_erased(change, by)
            or history.possible_marks(change, max(change.written, stream.since), by)
            or (token not in recorded and "restriction" in history.possible_marks(change, change.written, by))
        ):
            yield f"lost {token}: version {change.version} of record {change.record}"


def in_route(history: History, stream: Stream, tokens: dict[str, str]) -> Iterator[str]:
    """Atom keeps a place for every entry, so the last reading of it has the ids that all others must agree with."""
    whole = [one.id for one in history.streams[f"last atom {stream.route}"].deliveries]
    own, rest = [one.id for one in in_order(history, stream)], iter(whole)
    if not (own == whole if stream.category else all(one in rest for one in own)):
        yield "other ids or another order than the route's feed has in the end"
    for one in stream.served():
        if one.token not in (BLANK, tokens.get(one.id)):
            yield f"entry {one.id} stands for two events"


def in_pages(stream: Stream) -> Iterator[str]:
    last: dict[int, Sighting] = {}
    for now in stream.pages:
        before = last.get(now.number, now)
        old, new = ([entry.id for entry in page.entries] for page in (before, now))
        if new[: len(old)] != old or (before.has_next and (new != old or not now.has_next)):
            yield f"changed page {now.number}"
        last[now.number] = now


def in_blanks(history: History, stream: Stream, tokens: dict[str, str]) -> Iterator[str]:
    unknown = set()
    for one in (one for one in stream.served() if one.token == BLANK):
        change = history.changes.get(tokens.get(one.id, ""))
        if not change:
            unknown.add(one.id)
        elif not (history.may_be_erased(change, one.ended) or history.possible_marks(change, one.began, one.ended)):
            yield f"blanked for no reason: entry {one.id}, of record {change.record}"
    unseen = history.due(stream.route) - set(tokens.values())
    erased = sum(history.may_be_erased(history.changes[token], math.inf) for token in unseen)
    if len(unknown) > erased:
        yield f"{len(unknown)} entries were only ever blank, but only {erased} events were erased unseen"


def in_tombstones(history: History, stream: Stream) -> Iterator[str]:
    had = by_era(stream)
    yield from (f"missed the tombstone of {owner}" for owner, _ in history.erasures.keys() - had.keys())
    yield from (f"got a tombstone too many for {owner}" for owner, _ in had.keys() - history.erasures.keys())
    if not stream.may_repeat and len(had) < len(stream.tombstones):
        yield f"doubled {len(stream.tombstones) - len(had)} tombstones"


def in_erasures(history: History, stream: Stream, erased: dict[tuple[str, int], float]) -> Iterator[str]:
    own = by_era(stream)
    for one in stream.served():
        if change := history.changes.get(one.token):
            era = change.owner, change.era
            if erased.get(era, math.inf) < one.began or (era in own and own[era].seq < one.seq):
                yield f"served after its erasure: {one.token}, of {change.owner}"


def in_marks(history: History, stream: Stream) -> Iterator[str]:
    """A request that outlasts the mark may be answered after it is lifted, so it proves nothing."""
    marks: dict[str, list[Mark]] = defaultdict(list)
    for mark in history.marks:
        marks[mark.owner].append(mark)
    for one in stream.served():
        if change := history.changes.get(one.token):
            for mark in marks[change.owner]:
                if mark.confirmed < max(one.began, change.written) and one.ended < mark.lifting:
                    yield f"served under a mark: {one.token}, of {change.owner}"
                if one.token in mark.unrecorded:
                    yield f"recorded under a restriction: {one.token}, of {change.owner}"


def in_holds(history: History, stream: Stream) -> Iterator[str]:
    for one in stream.deliveries if stream.route == "guarded" else []:
        change = history.changes.get(one.token)
        if change and any(hold.began < change.written and one.ended < hold.ended for hold in history.holds):
            yield f"routed while the route was held: {one.token}"
