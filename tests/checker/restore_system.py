"""A parent with backups, its three children, and what is done to them."""

import contextlib
import http.client
import json
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import psycopg
from harness import Feedweir, wait_until

from clients import ATOM
from postgres import Postgres
from restore_history import RestoreHistory, Sighting, Withheld

CHILDREN = ("ahero", "bondo", "chulaimbo")
FEEDS = {
    "feedConfigurations": [{"kind": "record", "enabled": True, "linkTemplates": {"rest": "/{subject}/{uuid}"}}],
}
PARENT = """
[journal]
url = '{journal}'
[backup]
dir = '{backups}'
every = '4s'
keep = 3
[sources.app]
type = 'sql'
url = 'sqlite://{outbox}'
[routes.main]
sources = ['app']
feeds = 'feeds.json'
filters = []
atom.page_size = 7
[readers.reader]
route = 'main'
"""
CLIENT = "[clients.{0}]\ntoken = 'the-token-of-{0}'\nscopes = ['feed:main']\n"
CHILD = """
[sources.parent]
type = 'atom'
url = 'http://127.0.0.1:{port}/main/ws/atomfeed'
categories = ['record']
auth.bearer = 'the-token-of-{name}'
poll_interval = '200ms'
[routes.main]
sources = ['parent']
[sinks.file]
route = 'main'
type = 'file'
path = 'out.jsonl'
"""
NETWORK_ERRORS = (OSError, http.client.HTTPException)


class Network:
    def __init__(self, on_postgres: bool, history: RestoreHistory) -> None:
        self.history, self.outside = history, Path(tempfile.mkdtemp())
        self.server = Postgres() if on_postgres else None
        self.outbox, self.backups = self.outside / "app.db", self.outside / "backups"
        journal = self.server.url() if self.server else "sqlite://feedweir.db"
        config = PARENT.format(journal=journal, backups=self.backups, outbox=self.outbox)
        self.parent = Feedweir(config + "".join(map(CLIENT.format, CHILDREN)))
        (self.parent.dir / "feeds.json").write_text(json.dumps(FEEDS))
        self.children = [Feedweir(CHILD.format(port=self.parent.port, name=name)) for name in CHILDREN]
        # Only subjects that are here get more records.
        self.living: list[str] = []
        self.writing = threading.Lock()
        sqlite3.connect(self.outbox).close()
        self.parent.cli("outbox", "install", "app")
        for node in (self.parent, *self.children):
            node.start()
        wait_until(lambda: self.parent.status()["backup"]["state"] == "running")

    def stop(self) -> None:
        for node in (self.parent, *self.children):
            node.process.kill()
            node.process.wait()
        if self.server:
            self.server.crash()
            shutil.rmtree(self.server.dir)

    def write_one(self, random: Random) -> str:
        with self.writing, contextlib.closing(sqlite3.connect(self.outbox, timeout=60)) as db, db:
            if len(self.living) < 5 or random.random() < 0.2:
                self.living.append(str(uuid.uuid4()))
            record, subject = str(uuid.uuid4()), random.choice(self.living[-20:])
            insert = "insert into feedweir_outbox (kind, action, uuid, subject) values ('record', 'UPDATED', ?, ?)"
            db.execute(insert, [record, subject])
            return record

    def write(self, random: Random, stop: threading.Event) -> None:
        while not stop.wait(random.uniform(0, 0.1)):
            self.write_one(random)

    def read_feed(self) -> list[Sighting]:
        """Reads every page, and gives the entries that are not blank."""
        seen, number, has_next = [], 1, True
        while has_next:
            began = time.monotonic()
            feed = ElementTree.fromstring(self.parent.request(f"/main/ws/atomfeed/record/{number}", patience=5))
            for entry in feed.iter(f"{ATOM}entry"):
                _, subject, record = json.loads(entry.findtext(f"{ATOM}content", ""))["rest"].split("/")
                if uuid.UUID(record).int:
                    seen.append(Sighting(subject, record, began, time.monotonic()))
                    self.history.sightings.append(seen[-1])
            number, has_next = number + 1, feed.find(f"{ATOM}link[@rel='next-archive']") is not None
        return seen

    def probe(self, stop: threading.Event) -> None:
        path = "/extensions/v1/admin/outbox/reader"
        while not stop.wait(0.3):
            with contextlib.suppress(*NETWORK_ERRORS):
                entries = json.loads(self.parent.request(f"{path}?limit=1000", patience=5))["events"]
                self.history.numbered.update((entry["seq"], entry["id"]) for entry in entries)
                if entries:
                    self.parent.request(f"{path}/ack", {"last_seq": entries[-1]["seq"]}, patience=5)
                self.read_feed()

    def insist(self, *arguments: str) -> Iterator[float]:
        """Repeats a command until it is confirmed."""
        command = [self.parent.command[0], *arguments]
        while True:
            with contextlib.suppress(FileNotFoundError):
                done = subprocess.run(command, cwd=self.parent.dir, capture_output=True, check=False)
                # That warns of rows that were still in the outbox.
                if done.returncode == 0 and b"erase again" not in done.stderr:
                    return
            yield 0.5

    def erase(self, random: Random) -> Iterator[float]:
        with self.writing:
            subject = self.living.pop(random.randrange(len(self.living)))
        yield from self.insist("erase", subject, "--yes")
        self.history.withheld.append(Withheld(subject, "erasure", time.monotonic()))

    def mark(self, random: Random) -> Iterator[float]:
        """Some marks stay for good, since a child passes what is withheld."""
        subject = random.choice(self.living)
        self.history.ever_marked.add(subject)
        yield from self.insist("mark", "set", subject, "access")
        confirmed = time.monotonic()
        yield random.uniform(2, 8)
        if random.random() < 0.3:
            with self.writing, contextlib.suppress(ValueError):
                self.living.remove(subject)
            self.history.withheld.append(Withheld(subject, "mark", confirmed))
            return
        self.history.withheld.append(Withheld(subject, "mark", confirmed, time.monotonic()))
        yield from self.insist("mark", "lift", subject, "access")

    def kill_parent(self) -> None:
        self.parent.process.kill()
        self.parent.process.wait()
        self.history.losses.append(time.monotonic())

    def lose_folder(self, random: Random) -> Iterator[float]:
        self.kill_parent()
        for path in self.parent.dir.iterdir():
            if path.name != "log":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        if self.server:
            with psycopg.connect(self.server.url()) as db:
                db.execute("drop schema feedweir_journal cascade")
        yield random.uniform(0, 1)
        self.parent.cli("restore", str(self.backups))
        self.parent.start()

    def put_back_by_hand(self, random: Random) -> Iterator[float]:
        copy = self.outside / "copy.db"
        self.parent.cli("journal", "copy", str(copy))
        yield random.uniform(1, 4)
        self.kill_parent()
        for path in self.parent.dir.glob("feedweir.db*"):
            path.unlink()
        copy.rename(self.parent.dir / "feedweir.db")
        self.parent.start()
