"""Runs work and faults side by side, and has the faults that any system can suffer."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random

from harness import Program

from proxy import Proxy

Fault = Iterator[float]
# By name: the fault on each thing that it can strike.
Catalogue = dict[str, list[tuple[object, Callable[[Random], Fault]]]]


def in_background(work: Iterable[Callable[[threading.Event], None]]) -> Callable[[], None]:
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


def kill(node: Program, how: signal.Signals, random: Random) -> Fault:
    node.process.send_signal(how)
    node.process.wait()
    yield random.uniform(0, 3)
    node.start()


def spoil(proxy: Proxy, harm: Callable[[], None], longest: float, random: Random) -> Fault:
    harm()
    yield random.uniform(0.5, longest)
    proxy.heal()


def suffer(fault: Fault) -> None:
    for seconds in fault:
        time.sleep(seconds)


def strike(faults: Catalogue, nodes: Sequence[Program], seed: int, seconds: float, pause: float) -> Counter[str]:
    """Faults overlap, but not on one thing. Every kind has its turn before any comes again."""
    random, deadline = Random(seed), time.monotonic() + seconds
    struck: Counter[str] = Counter()
    under_way: dict[object, threading.Thread] = {}
    while time.monotonic() < deadline:
        for name in random.sample(sorted(faults), len(faults)):
            (target, fault), own = random.choice(faults[name]), Random(random.random())
            if time.monotonic() < deadline and not (target in under_way and under_way[target].is_alive()):
                under_way[target] = threading.Thread(target=suffer, args=(fault(own),))
                under_way[target].start()
                struck[name] += 1
                time.sleep(own.uniform(0.2, pause))
                restart_the_fallen(nodes, under_way)
    # A mark waits for its node, which may have fallen.
    while any(thread.is_alive() for thread in under_way.values()):
        time.sleep(0.5)
        restart_the_fallen(nodes, under_way)
    return struck


def restart_the_fallen(nodes: Sequence[Program], under_way: dict[object, threading.Thread]) -> None:
    """As a service manager would: a node does not start while its journal is down or its file is invalid."""
    for node in nodes:
        if not (node in under_way and under_way[node].is_alive()) and node.process.poll() is not None:
            node.start()
