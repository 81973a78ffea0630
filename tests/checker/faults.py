"""Each fault does its harm, waits at its `yield`, and mends what an admin or the world would."""

import resource
import signal
from collections.abc import Callable
from functools import partial
from random import Random

import edits
import privacy
from history import History
from postgres import Postgres, limit_files
from records import NUMBERS, UUIDS
from striking import Catalogue, Fault, kill, spoil
from system import PLUGINS, Node, System

# Seconds, and longer than a lease.
FROZEN = 7


def freeze(node: Node, random: Random) -> Fault:
    node.process.send_signal(signal.SIGSTOP)
    yield FROZEN + random.uniform(-3, 3)
    node.process.send_signal(signal.SIGCONT)


def fill_disk(pids: Callable[[], list[int]], random: Random) -> Fault:
    for pid in pids():
        limit_files(pid, 4096)
    yield random.uniform(1, 4)
    for pid in pids():
        limit_files(pid, resource.RLIM_INFINITY)


def fill_servers_disk(server: Postgres, random: Random) -> Fault:
    yield from fill_disk(server.pids, random)
    server.start()


def swap_plugin(node: Node, name: str, random: Random) -> Fault:
    module = PLUGINS[name]
    node.plugin(name).write_bytes(module[: len(module) // 2])
    yield random.choice([0, 2])
    # A custom section makes it another version.
    node.plugin(name).write_bytes(module + b"\0\5\0" + random.randbytes(4))


def crash(server: Postgres, random: Random) -> Fault:
    server.crash()
    yield random.uniform(0, 2)
    server.start()


def catalogue(system: System, history: History) -> Catalogue:
    faults: Catalogue = {}

    def add(name: str, target: object, fault: Callable[[Random], Fault]) -> None:
        faults.setdefault(name, []).append((target, fault))

    def pid_of(node: Node) -> list[int]:
        return [node.process.pid]

    for node in system.nodes:
        add("kill -9", node, partial(kill, node, signal.SIGKILL))
        add("SIGTERM", node, partial(kill, node, signal.SIGTERM))
        add("SIGSTOP", node, partial(freeze, node))
        add("node's disk full", node, partial(fill_disk, partial(pid_of, node)))
        for name in PLUGINS:
            add("plugin swapped", node.plugin(name), partial(swap_plugin, node, name))
        for fault, name in (("plugin removed", "guard"), ("shadowing plugin removed", "match")):
            add(fault, node.plugin(name), partial(edits.remove_plugin, node, history, name))
        for keys in (("filters",), ("settings",), ("filters", "settings")):
            add(f"{' and '.join(keys)} deleted", node.file, partial(edits.delete_lines, node, history, keys))
        add("file cut off and open", node.file, partial(edits.cut_off, node, True))
        add("file cut off and closed", node.file, partial(edits.cut_off, node, False))
        add("harmless edit", node.file, partial(edits.edit_harmlessly, node))
        for name, proxy, write in (
            ("source", node.to_source, b"delete from"),
            ("journal", node.to_journal, b"; commit"),
        ):
            if proxy:
                add(f"{name} cut", proxy, partial(spoil, proxy, proxy.cut, 3))
                add(f"{name} black-holed", proxy, partial(spoil, proxy, proxy.silence, 8))
                add(
                    f"{name}'s reply lost",
                    proxy,
                    partial(spoil, proxy, partial(setattr, proxy, "lose_replies_to", write), 3),
                )
    for name, server in zip(("source", "journal"), system.servers, strict=False):
        add(f"{name} crashed", server, partial(crash, server))
    for server in system.servers[1:]:
        add("journal's disk full", server, partial(fill_servers_disk, server))
    for name, owners in (("UUID", UUIDS), ("number", NUMBERS)):
        for owner in owners:
            add(f"{name} erased", (owner, "erasure"), partial(privacy.erase, system, owner))
            for kind in ("access", "restriction"):
                add(f"marked for {kind}", (owner, kind), partial(privacy.mark, system, history, kind, owner))
    return faults
