"""Runs writers and clients through random faults, and checks what the clients saw."""

import argparse
import contextlib
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from random import Random

from harness import wait_until

import application
import clients
import faults
from history import BLANK, History, Stream
from invariants import violations
from planted import planted
from striking import in_background, restart_the_fallen, strike
from system import System

ROUTES = ("guarded", "all")


def run(system: System, is_cluster: bool, seed: int, seconds: float, pause: float) -> tuple[History, dict[str, int]]:
    streams = {f"atom {route}": Stream(route, category="record") for route in ROUTES}
    streams |= {f"atom erasures {route}": Stream(route, category="erasure") for route in ROUTES}
    streams |= {"reader": Stream("guarded", may_repeat=True)}
    askers = list(streams.values())
    streams |= {"file": Stream("guarded"), "webhook": Stream("all", may_repeat=True)}
    history = History(streams=streams)
    system.start(is_cluster, clients.receive(streams["webhook"]))
    source = system.servers[0].url()

    def read(these: Iterable[Stream]) -> Callable[[], None]:
        return in_background([clients.Client(system, stream, Random(seed)).run for stream in these])

    stops = [read(askers), in_background([partial(clients.follow, system.nodes[0].output, streams["file"])])]
    writers = [partial(application.write, source, system.wards, Random(seed * 10 + index)) for index in range(4)]
    stop_writers = in_background(writers)
    wait_until(lambda: len(streams["atom guarded"].deliveries) > 50, every=0.2, patience=120)
    struck = strike(faults.catalogue(system, history), system.nodes, seed, seconds, pause)
    stop_writers()
    last = application.write_last(source, system.wards, Random(seed))
    application.read_ledger(source, history)

    def is_through(stream: Stream) -> bool:
        if stream.category == "erasure":
            return len(stream.tombstones) >= len(history.erasures)
        return any(one.token == last for one in stream.deliveries)

    def has_all() -> bool:
        restart_the_fallen(system.nodes, {})
        status = system.nodes[0].status(patience=5)
        is_idle = not any(stage["lag"] for part in ("routes", "sinks", "readers") for stage in status[part].values())
        return is_idle and all(map(is_through, streams.values()))

    def settle() -> None:
        """Waits for as long as new entries keep coming. What has not come by then is reported as lost."""
        before = -1
        while before < (count := sum(len({one.id for one in stream.deliveries}) for stream in streams.values())):
            before = count
            with contextlib.suppress(TimeoutError):
                wait_until(has_all, every=1, patience=120)
                return

    settle()
    # With every mark lifted, a new client must find all that was recorded and not erased.
    newcomers = {f"last atom {route}": Stream(route, category="record", since=time.monotonic()) for route in ROUTES}
    streams |= newcomers
    stops.append(read(newcomers.values()))
    settle()
    for stop in stops:
        stop()
    history.wards = [clients.read_to_end(system, f"ward{ward}") for ward in range(system.wards)]
    return history, struck


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/check", description=__doc__)
    parser.add_argument("--journal", choices=["sqlite", "postgres"], default="postgres", help="one node, or three")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--pause", type=float, default=3, help="the most seconds between two faults")
    parser.add_argument("--routes", type=int, default=100, help="how many routes there are beside the two main ones")
    options = parser.parse_args()
    system = System(options.routes)
    # A client or a fault that died has left the history incomplete, so the run must not pass.
    crashes: list[str] = []
    threading.excepthook = lambda crash: crashes.append("".join(traceback.format_exception(crash.exc_value)))
    try:
        history, struck = run(system, options.journal == "postgres", options.seed, options.seconds, options.pause)
    finally:
        system.stop()
    print(
        f"{options.journal}, seed {options.seed}, {options.seconds:.0f} s: {len(history.changes)} events, {sum(struck.values())} faults"
    )
    print(", ".join(f"{name} {count}" for name, count in sorted(struck.items())))
    blanks = {one.id for stream in history.streams.values() for one in stream.served() if one.token == BLANK}
    unrecorded = sum(len(mark.unrecorded) for mark in history.marks)
    print(f"Seen: {len(blanks)} blank entries, {unrecorded} events unrecorded, {len(history.holds)} holds")
    if crashes:
        print("The checker is broken: a thread of its own failed.", *crashes, sep="\n")
        return 1
    logs = [(node.dir / "log").read_text(errors="replace") for node in system.nodes]
    found = [*violations(history), *("a node panicked" for log in logs if "panicked" in log)]
    if found:
        print(
            *found[:30], f"{len(found)} violations. The nodes' folders:", *(node.dir for node in system.nodes), sep="\n"
        )
        return 1
    for fault, spoiled in planted(history):
        if not any(fault in violation for violation in violations(spoiled)):
            print(f'The checker is broken: it does not say "{fault}".')
            return 1
    for node in system.nodes:
        shutil.rmtree(node.dir)
    print("No violation. Each fault that was then planted in the history was found.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
