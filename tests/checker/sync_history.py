"""What was written at the parent and its children, and what each was seen to hold. Times are those of `time.time`."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

PARENT = "parent"
ADMIN_PERSON = "5f87c042-6814-11e8-923f-e9a88dcb533f"


class Key(NamedTuple):
    table: str
    # A subclass's row has that of its base row.
    uuid: str

    def __str__(self) -> str:
        return f"{self.table} {self.uuid}"


class Row(NamedTuple):
    version: str
    # It is empty for metadata.
    patient: str
    # References are uuids here.
    values: dict[str, Any]
    refers_to: frozenset[Key]


class Edit(NamedTuple):
    site: str
    at: float
    # Its writer had locked the row, and seen this version. An insert has none.
    base: str | None
    # A delete has none.
    row: Row | None


class Step(NamedTuple):
    """From now on, the site's database had this in the row's place."""

    site: str
    at: float
    key: Key
    row: Row | None
    by: Literal["application", "feedweir", "restore"]


class Restore(NamedTuple):
    site: str
    at: float
    has_database: bool
    has_journal: bool
    copied_at: float


class Parked(NamedTuple):
    id: int
    key: Key
    error: str

    @property
    def is_conflict(self) -> bool:
        return self.error.startswith("conflict")


class Survey(NamedTuple):
    """All that there was once everything was quiet, by site."""

    rows: dict[str, dict[Key, Row]]
    parked: dict[str, list[Parked]]
    # `sync verify` said that these differ.
    reported: dict[str, set[Key]]
    # The uuids of the users who have a password or another secret there.
    accounts: dict[str, set[str]]
    # Whatever counts writes, read twice with a while between.
    counts: tuple[dict[str, int], dict[str, int]]


@dataclass
class History:
    # Every edit that committed.
    edits: dict[Key, list[Edit]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    restores: list[Restore] = field(default_factory=list)
    # The uuids of the people behind users.
    staff: set[str] = field(default_factory=lambda: {ADMIN_PERSON})
    # By uuid, the site that made each user.
    homes: dict[str, str] = field(default_factory=dict)
    # Each of these versions was written after a site had lost the patient, and must not reach the site named.
    barred: list[tuple[str, Key, str]] = field(default_factory=list)
    # The first is from before any conflict was resolved, and the second from after all were.
    surveys: list[Survey] = field(default_factory=list)
    resolving_since: float = math.inf
    # Each time that an admin chose: the child, the row, and the site whose version was to be kept.
    choices: list[tuple[str, Key, str]] = field(default_factory=list)
    # Broken promises that an admin met with.
    complaints: list[str] = field(default_factory=list)

    def lineage(self, key: Key, version: str | None) -> set[str]:
        """That version, and all that it knowingly replaced."""
        bases = {edit.row.version: edit.base for edit in self.edits.get(key, []) if edit.row}
        found = set()
        while version is not None:
            found.add(version)
            version = bases.get(version)
        return found

    def replaces(self, key: Key, new: Row | None, old: Row | None) -> bool:
        """Whether `new` is `old`, or was written in knowledge of it. None is a deleted row."""
        if old is None:
            return new is None
        latest = [new.version] if new else [edit.base for edit in self.edits.get(key, []) if edit.row is None]
        return any(old.version in self.lineage(key, version) for version in latest)

    def origin(self, key: Key, row: Row) -> Edit | None:
        return next((edit for edit in self.edits.get(key, []) if edit.row and edit.row.version == row.version), None)

    @cached_property
    def moved(self) -> set[Key]:
        """The rows that have had more than one patient, and their parts. Ask only when the writing is over."""
        patients: dict[Key, set[str]] = {}
        for key, edits in self.edits.items():
            patients[key] = {edit.row.patient for edit in edits if edit.row}
        uuids = {key.uuid for key, all_of_them in patients.items() if len(all_of_them) > 1}
        return {key for key in self.edits if key.uuid in uuids}

    @property
    def deleted(self) -> set[Key]:
        return {key for key, edits in self.edits.items() if any(edit.row is None for edit in edits)}
