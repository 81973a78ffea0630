"""Compares a child with its parent, once all is quiet."""

from collections.abc import Iterable, Iterator

import sync_catchments
from sync_history import PARENT, History, Key, Parked, Row, Survey


def leading_to(targets: Iterable[Key], *copies: dict[Key, Row]) -> set[Key]:
    """Those rows, and all that refer to them in any of the copies, however indirectly."""
    found = set(targets)
    while more := {key for rows in copies for key, row in rows.items() if row.refers_to & found} - found:
        found |= more
    return found


def content(row: Row | None) -> object:
    return row and row.values


class Comparison:
    def __init__(self, history: History, site: str, rows: dict[str, dict[Key, Row]]) -> None:
        self.history, self.site = history, site
        here, there = self.here, self.there = rows[site], rows[PARENT]
        own, self.lost = sync_catchments.now(history, site, rows)
        # What the two must agree on. A child's metadata is its own affair, unless the parent has it.
        self.shared = {key for key, row in there.items() if row.patient in own or not row.patient}
        self.shared |= {key for key, row in here.items() if row.patient in own}
        self.differing = {key for key in self.shared if content(here.get(key)) != content(there.get(key))}
        foreign = self.foreign = {key for key, row in there.items() if row.patient and row.patient not in own}

        # No choice can make these agree: they name a foreign patient's row, or metadata that a restore took from
        # the parent. A row that should go stays while one of them names it.
        orphans = {key for key, row in here.items() if not row.patient and key not in there}
        stranded = (leading_to(foreign, there) - foreign) | (leading_to(orphans, here) - orphans)
        # Nor may a site take a row from a patient whom it has lost.
        taken = {key for key in self.differing & foreign if there[key].patient in self.lost}
        stranded |= leading_to((key for key in taken if not history.replaces(key, there[key], here[key])), here)
        # A restore may make the parent forget that the site has a row which is now a foreign patient's.
        self.restored = {step.key for step in history.steps if (step.site, step.by) == (PARENT, "restore")}
        stranded |= leading_to(self.differing & foreign & self.restored, here)
        kept = {key for key in stranded if key in here}
        while (
            more := {to for key in kept for to in here[key].refers_to & (foreign | here.keys() - there.keys())} - kept
        ):
            kept |= more
        self.stranded = stranded | (kept - orphans)
        self.tangled = leading_to(history.moved | history.deleted, here, there) | self.stranded

    def is_disowned(self, key: Key) -> bool:
        """Whether a restore may have made the parent forget that this row's patient was ever the site's."""
        patient = self.here[key].patient if key in self.here else ""
        versions = (edit.row for one in self.restored for edit in self.history.edits.get(one, []))
        is_foreign = patient in self.lost or Key("person", patient) in self.foreign
        return is_foreign and any(row and row.patient == patient for row in versions)

    def is_tangled(self, key: Key) -> bool:
        """Whether it, or a row that it needs, was deleted or moved, which may be a reason to refuse it."""
        return key in self.tangled

    def is_one_ahead(self, key: Key) -> bool:
        """Whether one side knows all that the other has of this record, its subclass's row too."""
        parts = [part for part in self.shared if part.uuid == key.uuid]
        return any(
            all(part not in old or self.history.replaces(part, new.get(part), old[part]) for part in parts)
            for new, old in ((self.here, self.there), (self.there, self.here))
        )

    def can_be_resolved(self, item: Parked) -> bool:
        return item.key in self.shared and item.key not in self.stranded

    def loose_ends(self) -> list[Key]:
        """The rows that only the child has, and that name one which the parent has deleted or given to another site."""
        gone = (self.history.deleted | self.history.moved) & (self.here.keys() - self.there.keys() | self.foreign)
        return sorted(leading_to(gone, self.here) - gone - self.there.keys())

    def describe(self, key: Key) -> str:
        here, there = self.here.get(key), self.there.get(key)
        if here and there:
            columns = [name for name, value in here.values.items() if there.values[name] != value]
            return f"{key} ({here.version} here, {there.version} at the parent; in {', '.join(columns)})"
        return f"{key} (only {'here' if here else 'at the parent'})"


def unexplained(sides: Comparison, survey: Survey, excused: set[Key], words: str) -> Iterator[str]:
    uuids, reported = {key.uuid for key in excused | sides.stranded}, survey.reported[sides.site]
    for key in sides.differing:
        if key.uuid not in uuids:
            yield f"{words}: {sides.describe(key)}"
        if key not in sides.stranded and key.uuid not in {one.uuid for one in reported}:
            yield f"sync verify misses {sides.describe(key)}"
    for key in reported:
        if key.uuid not in uuids and key not in sides.differing and not sides.is_disowned(key):
            yield f"sync verify reports what the checker does not find: {key}"


def before_resolving(sides: Comparison, survey: Survey) -> Iterator[str]:
    history, items = sides.history, survey.parked[sides.site]
    uuids = {item.key.uuid for item in items}
    parked = {key for key in sides.here.keys() | sides.there.keys() if key.uuid in uuids} | {one.key for one in items}
    # A row waits only for one that the other side lacks.
    waiting = leading_to(
        (key for key in parked if (key in sides.here) != (key in sides.there)), sides.here, sides.there
    )
    waiting |= leading_to(parked & history.moved, sides.here, sides.there)
    yield from unexplained(sides, survey, parked | waiting, "differs with nothing parked")

    restored = max((one.at for one in history.restores if one.has_database), default=0)
    for item in items:
        key = item.key
        if key not in sides.shared or sides.is_tangled(key):
            continue
        if not item.is_conflict:
            yield f"refused for no reason: {key}: {item.error}"
        # After a restore, the two may be unable to tell whose version is the later.
        elif min((edit.at for edit in history.edits.get(key, [])), default=0) > restored and sides.is_one_ahead(key):
            yield f"a conflict though only one side changed: {key}: {item.error}"

    restored = max((one.at for one in history.restores if one.site in (PARENT, sides.site)), default=0)
    for key, row in sides.here.items():
        edit = history.origin(key, row) if row.patient in sides.lost else None
        is_unsent = edit and edit.site == sides.site and not history.replaces(key, sides.there.get(key), row)
        if edit and is_unsent and edit.at > restored and key not in parked | waiting:
            yield f"a change to a lost patient is neither sent nor parked: {key} {row.version}"


def after_resolving(sides: Comparison, before: Survey, survey: Survey) -> Iterator[str]:
    yield from unexplained(sides, survey, set(), "differs after all was resolved")
    for item in filter(sides.can_be_resolved, survey.parked[sides.site]):
        yield f"still parked: {item.key}: {item.error}"
    choices = sides.history.choices
    for site, key, winner in choices:
        is_sole = site == sides.site and sum(other.uuid == key.uuid for _, other, _ in choices) == 1
        # A choice about a row that others name may have to wait for them.
        if is_sole and key in sides.shared and not sides.is_tangled(key):
            chosen = before.rows[winner].get(key)
            was_parked = any(item.key == key for item in before.parked[site])
            if was_parked and content(sides.here.get(key)) != content(chosen):
                yield f"the chosen version did not win: {key} of {winner}"


def disagreements(history: History) -> Iterator[str]:
    for index, survey in enumerate(history.surveys):
        for site in sync_catchments.CATCHMENTS:
            sides = Comparison(history, site, survey.rows)
            found = after_resolving(sides, history.surveys[0], survey) if index else before_resolving(sides, survey)
            yield from (f"{site}: {one}" for one in found)
