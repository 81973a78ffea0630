"""The faults of sync. Each does its harm, waits at its `yield`, and mends what an admin or the world would."""

import contextlib
import signal
import time
from collections.abc import Callable
from functools import partial
from random import Random

from proxy import Proxy
from striking import Catalogue, Fault, kill, spoil
from sync_history import History, Restore
from sync_nodes import Child, Installation
from sync_system import System

# By name: whether it takes back the database, whether the journal, and whether feedweir is stopped for it.
RESTORES = {
    "database restored live": (True, False, False),
    "database restored": (True, False, True),
    "journal restored": (False, True, True),
    "database and journal restored": (True, True, True),
}


def lose_replies(proxy: Proxy, random: Random) -> Fault:
    """In bursts, so that requests of every kind get their turn. A poll that is being held loses its reply too."""
    for _ in range(4):
        proxy.lose_replies_to = b"POST "
        for link in list(proxy.links):
            link.loses_reply |= random.random() < 0.5
        yield random.uniform(0.05, 0.4)
        proxy.heal()
        yield random.uniform(0.1, 0.6)


def exchanged(children: list[Child]) -> dict[Child, tuple[int, int]]:
    """For each that answers: its process, and how many rows that has exchanged."""
    counts = {}
    for child in children:
        with contextlib.suppress(OSError):
            pid, status = child.process.pid, child.sync()
            counts[child] = (pid, status["sent"] + status["received"])
    return counts


def await_exchanges(system: System) -> Fault:
    """Only a site that has exchanged something since the copy can tell that the parent's journal went back."""
    yield 0.5
    before, unaware = exchanged(system.children), set(system.children)
    for _ in range(12):
        if unaware:
            yield 0.3
        for child, (pid, count) in exchanged(list(unaware)).items():
            # A process that started since has counted from nothing.
            if count > (before[child][1] if child in before and before[child][0] == pid else 0):
                unaware.remove(child)
    system.to_repair |= unaware


def restore(system: System, history: History, node: Installation, name: str, random: Random) -> Fault:
    (has_database, has_journal, is_stopped), app = RESTORES[name], system.apps[node.name]
    backup = app.back_up() if has_database else None
    copied_at = time.time()
    if has_journal:
        node.cli("journal", "copy", "sqlite://backup.db")
    yield random.uniform(1, 3)
    if has_journal and node is system.parent:
        yield from await_exchanges(system)
    if is_stopped:
        node.process.send_signal(random.choice([signal.SIGKILL, signal.SIGTERM]))
        node.process.wait()
    if backup:
        app.restore(*backup)
    if has_journal:
        for file in node.dir.glob("feedweir.db*"):
            file.unlink()
        for file in node.dir.glob("backup.db*"):
            file.rename(file.with_stem("feedweir"))
    history.restores.append(Restore(node.name, time.time(), has_database, has_journal, copied_at))
    system.diary.append((time.time(), f"{node.name}: is done: {name}"))
    if is_stopped:
        # The application may be back first.
        yield random.choice([0, 1])
        node.start()


def catalogue(system: System, history: History) -> Catalogue:
    faults: Catalogue = {}

    def add(name: str, site: str, target: object, fault: Callable[[Random], Fault]) -> None:
        def noted(random: Random) -> Fault:
            system.diary.append((time.time(), f"{site}: begins: {name}"))
            yield from fault(random)
            system.diary.append((time.time(), f"{site}: ends: {name}"))

        faults.setdefault(name, []).append((target, noted))

    for node in system.nodes:
        side = "parent" if node is system.parent else "child"
        add(f"{side} killed", node.name, node, partial(kill, node, signal.SIGKILL))
        for name in RESTORES:
            add(f"{side}'s {name}", node.name, node, partial(restore, system, history, node, name))
    for child in system.children:
        add("link cut", child.name, child.link, partial(spoil, child.link, child.link.cut, 4))
        add("replies lost", child.name, child.link, partial(lose_replies, child.link))
    return faults
