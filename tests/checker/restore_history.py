"""What the checker of restores has seen, and whether that keeps the promises. Times are those of `time.monotonic`."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

# Seconds. A disclosure this shortly before the journal is lost may not have reached the backup's folder.
UNLOGGED = 0.5


class Sighting(NamedTuple):
    subject: str
    record: str
    # The parent decided to serve it between these two times.
    began: float
    ended: float


class Withheld(NamedTuple):
    """An erasure or a mark surely held between these two times."""

    subject: str
    by: str
    confirmed: float
    lifting: float = math.inf


@dataclass
class RestoreHistory:
    sightings: list[Sighting] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)
    ever_marked: set[str] = field(default_factory=set)
    losses: list[float] = field(default_factory=list)
    # The reader has had each of these numbers with this id.
    numbered: set[tuple[int, str]] = field(default_factory=set)
    # In the end: the parent's entries; each child's uuids; the subjects that are recorded as disclosed to the probe.
    final: list[Sighting] = field(default_factory=list)
    children: dict[str, set[str]] = field(default_factory=dict)
    disclosed: set[str] = field(default_factory=set)

    def erased(self) -> set[str]:
        return {one.subject for one in self.withheld if one.by == "erasure"}

    def surely_disclosed(self) -> set[str]:
        """The first sighting is the one that is recorded."""
        first = {one.subject: one for one in reversed(self.sightings)}.values()
        return {one.subject for one in first if not any(one.began < at < one.ended + UNLOGGED for at in self.losses)}

    def due_at_children(self) -> set[str]:
        return {one.record for one in self.final if one.subject not in self.ever_marked} | self.erased()


def violations(history: RestoreHistory) -> Iterator[str]:
    by_subject = defaultdict(list)
    for withheld in history.withheld:
        by_subject[withheld.subject].append(withheld)
    for one in history.sightings:
        for withheld in by_subject[one.subject]:
            if withheld.confirmed < one.began and one.ended < withheld.lifting:
                yield f"served despite its {withheld.by}: {one.record}, of {one.subject}"
    for name, uuids in history.children.items():
        yield from (f"{name} lacks {due}" for due in history.due_at_children() - uuids)
    counts = Counter(seq for seq, _ in history.numbered)
    yield from (f"seq {seq} is used twice" for seq, count in counts.items() if count > 1)
    yield from (f"no disclosure of {subject}" for subject in history.surely_disclosed() - history.disclosed)


def planted(history: RestoreHistory) -> Iterator[tuple[str, RestoreHistory]]:
    """Gives histories that each have one violation, with some of the words that must report it."""
    last = history.final[-1]
    for by in ("erasure", "mark"):
        spoiled = copy.deepcopy(history)
        spoiled.withheld.append(Withheld(last.subject, by, 0))
        yield f"despite its {by}", spoiled
    spoiled = copy.deepcopy(history)
    next(iter(spoiled.children.values())).discard(min(history.due_at_children()))
    yield "lacks", spoiled
    spoiled = copy.deepcopy(history)
    spoiled.numbered.add((min(history.numbered)[0], "another id"))
    yield "used twice", spoiled
    spoiled = copy.deepcopy(history)
    spoiled.disclosed.clear()
    yield "no disclosure", spoiled
