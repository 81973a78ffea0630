"""The application, which writes changes and erasures to its outbox.

Its ledger commits with the outbox, and so knows what became of a commit with no reply.
"""

import contextlib
import json
import threading
import time
import uuid
from random import Random
from typing import Any

import psycopg

from history import SECRETS, Change, History, ward_of
from records import RECORDS, spell

INSERT = "insert into feedweir_outbox (kind, action, uuid, subject, attributes) values ('record', %s, %s, %s, %s)"


def create_tables(url: str) -> None:
    with psycopg.connect(url) as db:
        db.execute(
            "create table record as select generate_series(0, %s::int) id, 0 as version, 0 era", [len(RECORDS) - 1]
        )
        db.execute("create table ledger (token text, record int, version int, secret text, era int, written float8)")
        db.execute("create table erasure (owner text, era int, written float8)")


def change(db: psycopg.Connection[Any], record: int, secret: str, wards: int, random: Random) -> str:
    [(version, era)] = db.execute(
        "update record set version = version + 1 where id = %s returning version, era", [record]
    )
    token, written, (owner, has_subject) = uuid.uuid4().hex, time.monotonic(), RECORDS[record]
    attributes = {"token": token, "ward": str(ward_of(token, wards))} | ({secret: "yes"} if secret else {})
    db.execute(INSERT, ["UPDATED", record, spell(owner, random) if has_subject else None, json.dumps(attributes)])
    db.execute("insert into ledger values (%s, %s, %s, %s, %s, %s)", [token, record, version, secret, era, written])
    return token


def write(url: str, wards: int, random: Random, stop: threading.Event) -> None:
    while not stop.wait(0.2):
        with contextlib.suppress(psycopg.Error), psycopg.connect(url) as db:
            while not stop.wait(random.uniform(0, 0.2)):
                for record in sorted(random.sample(range(len(RECORDS)), random.randint(1, 4))):
                    change(db, record, random.choice(list(SECRETS)) if random.random() < 0.2 else "", wards, random)
                # A late commit: later rows become visible first.
                time.sleep(random.choices([0, 0.1, 2], [90, 9, 1])[0])
                db.rollback() if random.random() < 0.1 else db.commit()


def write_last(url: str, wards: int, random: Random) -> str:
    """Changes every record once more. Whoever has the token that this gives has passed everything else."""
    with psycopg.connect(url) as db:
        return [change(db, record, "", wards, random) for record in range(len(RECORDS))][-1]


def erase(url: str, owner: str, random: Random) -> None:
    """The locks on the owner's records put each of their changes either before the tombstone or after it."""
    with psycopg.connect(url) as db:
        for record in (record for record, one in enumerate(RECORDS) if one.owner == owner):
            [(era,)] = db.execute("update record set era = era + 1 where id = %s returning era - 1", [record])
        db.execute("insert into erasure values (%s, %s, %s)", [owner, era, time.monotonic()])
        # The erased id is the row's subject, or else its uuid.
        spelled = spell(owner, random)
        db.execute(INSERT, ["ERASED", *random.choice([(None, spelled), (spelled, None), ("0", spelled)]), None])


def taken_since(url: str, owner: str, since: float) -> frozenset[str]:
    """Gives the tokens of the owner's changes that entered the outbox after that time, and have left it."""
    query = """select token, record from ledger where written > %s
        and not exists (select from feedweir_outbox where attributes::jsonb ->> 'token' = token)"""
    with psycopg.connect(url) as db:
        return frozenset(token for token, record in db.execute(query, [since]) if RECORDS[record].owner == owner)


def read_ledger(url: str, history: History) -> None:
    with psycopg.connect(url) as db:
        history.changes = {token: Change(*change) for token, *change in db.execute("select * from ledger")}
        history.erasures = {(owner, era): written for owner, era, written in db.execute("select * from erasure")}
