"""Runs writers and clients through random faults, and checks what the clients saw."""

import argparse
import contextlib
import json
import shutil
import sys
import threading
from collections.abc import Callable
from functools import partial
from random import Random

import psycopg
from harness import wait_until

import clients
import faults
from history import Change, History, Stream, planted, violations
from system import System


def in_background(work: list[Callable[[threading.Event], None]]) -> Callable[[], None]:
    """Gives the function that stops it."""
    stop = threading.Event()
    threads = [threading.Thread(target=one, args=(stop,), daemon=True) for one in work]
    for thread in threads:
        thread.start()

    def finish() -> None:
        stop.set()
        for thread in threads:
            thread.join()

    return finish


def run(system: System, is_cluster: bool, seed: int, seconds: float) -> tuple[History, dict[str, int]]:
    streams = {f"atom {route}": Stream(route, False) for route in ("guarded", "all")}
    streams |= {"reader": Stream("guarded", True), "file": Stream("guarded", False), "webhook": Stream("all", True)}
    history = History(streams=streams)
    system.start(is_cluster, clients.receive(streams["webhook"]))
    source = system.servers[0].url()
    readers = {
        name: clients.Client(system, streams[name], Random(seed)) for name in ("atom guarded", "atom all", "reader")
    }
    stop_readers = in_background(
        [partial(one.run, one.read_cursor if name == "reader" else one.read_atom) for name, one in readers.items()]
    )
    stop_writers = in_background([partial(clients.write, source, Random(seed * 10 + index)) for index in range(4)])
    wait_until(lambda: len(streams["atom guarded"].deliveries) > 50, every=0.2, patience=120)
    struck = faults.strike(system, seed, seconds)
    stop_writers()
    with psycopg.connect(source) as db:
        history.changes = {token: Change(*change) for token, *change in db.execute("select * from ledger")}

    def has_all() -> bool:
        faults.restart_the_fallen(system, {})
        whole = system.nodes[0].output.read_bytes().split(b"\n")[:-1]
        streams["file"].deliveries = [clients.delivery(json.loads(line)) for line in whole]
        status = system.nodes[0].status(patience=5)
        is_idle = not any(stage["lag"] for part in ("routes", "sinks", "readers") for stage in status[part].values())
        return is_idle and all(history.due(one) <= {token for _, token in one.deliveries} for one in streams.values())

    # What has not come by then is reported as lost.
    with contextlib.suppress(TimeoutError):
        wait_until(has_all, every=1, patience=120)
    stop_readers()
    return history, struck


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/check", description=__doc__)
    parser.add_argument("--journal", choices=["sqlite", "postgres"], default="postgres", help="one node, or three")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60)
    options, system = parser.parse_args(), System()
    try:
        history, struck = run(system, options.journal == "postgres", options.seed, options.seconds)
    finally:
        system.stop()
    print(
        f"{options.journal}, seed {options.seed}, {options.seconds:.0f} s: {len(history.changes)} events, {sum(struck.values())} faults"
    )
    print(", ".join(f"{name} {count}" for name, count in sorted(struck.items())))
    logs = [(node.dir / "log").read_text(errors="replace") for node in system.nodes]
    found = [*violations(history), *("a node panicked" for log in logs if "panicked" in log)]
    if found:
        print(
            *found[:30], f"{len(found)} violations. The nodes' folders:", *(node.dir for node in system.nodes), sep="\n"
        )
        return 1
    for fault, spoiled in planted(history):
        if not any(fault in violation for violation in violations(spoiled)):
            print(f"The checker is broken: it misses what is {fault}.")
            return 1
    for node in system.nodes:
        shutil.rmtree(node.dir)
    print("No violation. Each fault that was then planted in the history was found.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
