"""A PostgreSQL journal: events a second with one node and with two, and how long a failover takes."""

import signal
import time

import job
from harness import Feedweir, spread, wait_until

EVENTS = 200_000


def nodes(count: int) -> tuple[list[Feedweir], list[str]]:
    """Two sources, each with a route, so that there is work to share."""
    urls = [job.new_database(), job.new_database()]
    config = f"[journal]\nurl = '{job.new_database()}'\n"
    config += "".join(
        job.source(url, f"s{index}") + job.route(f"r{index}", f"s{index}") for index, url in enumerate(urls)
    )
    started = [job.with_feeds(Feedweir(f"node = 'n{index}'\n{config}")) for index in range(count)]
    for index in range(len(urls)):
        started[0].cli("outbox", "install", f"s{index}")
    for node in started:
        node.start_and_wait()
    wait_until(lambda: holders(started[0]) == {f"n{index}" for index in range(count)})
    return started, urls


def holders(node: Feedweir) -> set[str | None]:
    status = node.status()
    return {
        one.get("node") if one["state"] == "running" else None
        for part in ("sources", "routes")
        for one in status[part].values()
    }


def rate(count: int) -> float:
    started, urls = nodes(count)
    for index, url in enumerate(urls):
        started[0].cli("pause", f"s{index}")
        with job.connect(url) as db:
            job.fill(db, 0, EVENTS // 2)
    begun = time.monotonic()
    for index in range(len(urls)):
        started[0].cli("resume", f"s{index}")
    ended = started[0].wait_for_events(EVENTS)
    for node in started:
        node.stop()
    return EVENTS / (ended - begun)


def failover(how: signal.Signals) -> float:
    """From the signal until an event from each source has been routed."""
    (survivor, victim), urls = nodes(2)
    begun = time.monotonic()
    victim.process.send_signal(how)
    wait_until(lambda: holders(survivor) == {"n0"})
    for url in urls:
        with job.connect(url) as db:
            job.insert(db, 0)
    ended = wait_until(lambda: all(route["entries"] for route in survivor.status()["routes"].values()))
    victim.process.kill()
    victim.process.wait()
    survivor.stop()
    return ended - begun


if __name__ == "__main__":
    for size in (1, 2):
        print(f"Nodes: {size}. {spread([rate(size) for _ in range(3)])} events/s")
    for sent in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
        print(f"Failover after {sent.name}: {spread([failover(sent) for _ in range(3)], 2)} s")
