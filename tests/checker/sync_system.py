"""A parent and three children, each with its database and its application."""

import contextlib
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from harness import wait_until

import sync_work
from proxy import Proxy
from sync_application import Application
from sync_catchments import CATCHMENTS, PLACES
from sync_database import Database
from sync_history import PARENT, History
from sync_nodes import Child, Installation, Parent, is_in_step

# In seconds: how long all must be in step to count as quiet, and how long that may take to begin.
CALM, PATIENCE = 1.5, 120


class NeverQuiet(Exception):
    pass


class System:
    def __init__(self, database: Callable[[str], Database], history: History, seed: int) -> None:
        with ThreadPoolExecutor() as pool:
            dbs = dict(zip(PLACES, pool.map(database, PLACES), strict=True))
        self.parent = Parent(dbs[PARENT], CATCHMENTS)
        self.children = [Child(site, dbs[site], Proxy(self.parent.port)) for site in CATCHMENTS]
        self.nodes: list[Installation] = [self.parent, *self.children]
        self.apps = {site: Application(site, db, history, Random(f"{seed} {site}")) for site, db in dbs.items()}
        # These sites need not have noticed a restore of the parent's journal.
        self.to_repair: set[Child] = set()
        # Each fault's deeds, with their times.
        self.diary: list[tuple[float, str]] = []

    def start(self) -> None:
        """Every site has patients before it first connects."""

        def start_one(index: int, node: Installation) -> None:
            # The sites' row numbers differ but overlap, so a number that travelled would name another row.
            for name, number in node.db.counters().items():
                node.db.set_counter(name, number + 2 * index)
            first = partial(sync_work.add_person, village=PLACES[node.name])
            self.apps[node.name].transact(sync_work.set_up if node is self.parent else first)
            node.cli("outbox", "install", "emr")
            node.start()
            wait_until(node.status, every=0.1, patience=PATIENCE)

        start_one(0, self.parent)
        with ThreadPoolExecutor() as pool:
            list(pool.map(start_one, range(1, len(self.nodes)), self.children))

    def counts(self) -> dict[str, int]:
        """Any write to a captured table, even of the same values, takes a number from the outbox's sequence."""
        counts = {f"{node.name}: rows in the outbox": node.db.waiting() for node in self.nodes}
        for node in self.nodes:
            counts |= {f"{node.name}: the counter of {name}": number for name, number in node.db.counters().items()}
        for child in self.children:
            status = child.sync()
            counts |= {f"{child.name}: rows {way}": status[way] for way in ("sent", "received")}
        return counts

    def settle(self) -> None:
        since = time.monotonic()

        def is_quiet() -> bool:
            nonlocal since
            before, since = since, time.monotonic()
            if is_in_step(self.parent, self.children):
                since = before
            return time.monotonic() - since > CALM

        try:
            wait_until(is_quiet, every=0.2, patience=PATIENCE)
        except TimeoutError:
            states = [f"{node.name} has {node.db.waiting()} rows in its outbox" for node in self.nodes]
            for child in self.children:
                with contextlib.suppress(OSError):
                    states.append(f"{child.name} says {child.sync()}")
            raise NeverQuiet("never quiet: " + "; ".join(states)) from None

    def stop(self) -> None:
        for node in self.nodes:
            node.kill()

    def falls(self) -> Iterator[str]:
        for node in self.nodes:
            if {run.returncode for run in node.runs} - {0, -signal.SIGKILL, -signal.SIGTERM}:
                yield f"{node.name} fell by itself"
            if node.runs and "panicked" in (node.dir / "log").read_text(errors="replace"):
                yield f"{node.name} panicked"

    def remove(self) -> None:
        for node in self.nodes:
            shutil.rmtree(node.dir)
