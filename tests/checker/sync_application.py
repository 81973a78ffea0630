"""The application at one site. It notes each edit that commits, and each change that it did not make."""

import itertools
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Literal

from sync_database import Copy, Database
from sync_history import Edit, History, Key, Row, Step
from sync_tables import BASES, NUMBERS, TABLES, own_uuid, read, read_all

VERSIONS = itertools.count(1)


class Abandoned(Exception):
    """The transaction is to be rolled back."""


class Application:
    def __init__(self, site: str, db: Database, history: History, random: Random) -> None:
        self.site, self.db, self.history, self.random = site, db, history, random
        # Whoever uses the connection holds this, so the site's steps are noted in their order.
        self.lock = threading.RLock()
        self.held: dict[Key, Row] = {}
        # Of the open transaction: each row, as it was and as it is.
        self.pending: list[tuple[Key, Row | None, Row | None]] = []
        # The number of the user who is signed in.
        self.user = 1

    def note(self, key: Key, row: Row | None, by: Literal["application", "feedweir", "restore"]) -> None:
        old = self.held.pop(key, None)
        if row:
            self.held[key] = row
        if (old and (old.version, old.patient)) != (row and (row.version, row.patient)):
            self.history.steps.append(Step(self.site, time.time(), key, row, by))

    def note_all(self, rows: dict[Key, Row], by: Literal["feedweir", "restore"]) -> None:
        for key in self.held.keys() | rows.keys():
            self.note(key, rows.get(key), by)

    def look(self, is_whole: bool = False) -> dict[Key, Row]:
        with self.lock, self.db.snapshot():
            rows = read_all(self.db, self.history.staff, is_whole)
            self.note_all(rows, "feedweir")
            return rows

    def back_up(self) -> tuple[Copy, dict[Key, Row]]:
        with self.lock, self.db.snapshot():
            return self.db.copy(), read_all(self.db, self.history.staff, is_whole=False)

    def restore(self, copy: Copy, rows: dict[Key, Row]) -> None:
        with self.lock:
            self.look()
            self.db.restore(copy)
            self.note_all(rows, "restore")
            self.user = 1

    def transact(self, work: Callable[["Application"], object], delay: float = 0, is_kept: bool = True) -> None:
        with self.lock, self.db.giving_way():
            self.pending = []
            try:
                with self.db.transaction():
                    work(self)
                    time.sleep(delay)
                    if not is_kept:
                        raise Abandoned
            except Abandoned:
                return
            for key, old, new in self.pending:
                self.note(key, old, "feedweir")
                self.note(key, new, "application")
                self.history.edits.setdefault(key, []).append(Edit(self.site, time.time(), old and old.version, new))

    def numbers(self, table: str, where: str = "true") -> list[int]:
        """In an order that is the same at every site."""
        query = f"select t.{NUMBERS[table]} from {table} t where {where} order by {own_uuid(table)}"
        return [number for (number,) in self.db.query(query)]

    def pick(self, table: str, where: str = "true", among: int | None = None) -> int:
        if not (numbers := self.numbers(table, where)[:among]):
            raise Abandoned
        return self.random.choice(numbers)

    def get(self, table: str, number: int, column: str) -> int:
        """Locks the row."""
        found = self.db.query(f"select {column} from {table} where {NUMBERS[table]} = {number} for update")
        if not found:
            raise Abandoned
        return int(found[0][0])

    def locked(self, table: str, number: int) -> tuple[Key, Row]:
        self.get(table, number, NUMBERS[table])
        [found] = read(self.db, table, f"t.{NUMBERS[table]} = {number}").items()
        return found

    def new_uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def insert_unnoted(self, table: str, **values: object) -> int:
        places = ", ".join(["%s"] * len(values))
        query = f"insert into {table} ({', '.join(values)}) values ({places}) returning {NUMBERS[table]}"
        return int(self.db.query(query, list(values.values()))[0][0])

    def insert(self, table: str, **values: object) -> int:
        values |= new_version(table) | ({} if table in BASES else {"uuid": self.new_uuid()})
        if table not in ("drug_order", "concept_numeric", "allergy_reaction"):
            values["creator"] = self.user
        number = self.insert_unnoted(table, **values)
        key, row = self.locked(table, number)
        self.pending.append((key, None, row))
        return number

    def update(self, table: str, number: int, **values: object) -> None:
        key, old = self.locked(table, number)
        values |= new_version(table)
        changes = ", ".join(f"{column} = %s" for column in values)
        self.db.query(f"update {table} set {changes} where {NUMBERS[table]} = {number}", list(values.values()))
        self.pending.append((key, old, self.locked(table, number)[1]))

    def delete(self, table: str, number: int) -> None:
        key, old = self.locked(table, number)
        self.db.query(f"delete from {table} where {NUMBERS[table]} = {number}")
        self.pending.append((key, old, None))


def new_version(table: str) -> dict[str, object]:
    column, count = TABLES[table].version, next(VERSIONS)
    moment = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=count)
    return {column: f"{moment:%F %T}" if "date" in column else f"v{count}"}
