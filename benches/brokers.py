"""Confirmed entries a second, from a full journal into a durable queue, a file stream and a topic."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import job
from harness import ROOT, free_port, spread, wait_until

EVENTS = 111_120
SINKS = {
    "rabbitmq": "type = 'amqp'\nurl = 'amqp://{login}'\nexchange = 'e{run}'\nqueues = [{{ name = 'q{run}', binding = '#' }}]",
    "nats": "type = 'nats'\nurl = 'nats://{login}'\nstream = 's{run}'\nsubject = 's{run}.{{action}}'",
    "kafka": "type = 'kafka'\nbrokers = ['127.0.0.1:{port}']\ntopic = 't{run}'",
}


def rate(sink: str, events: int = EVENTS) -> float:
    url, entries = job.new_database(), events * 9 // 10
    feedweir = job.router(url, f"[sinks.broker]\nroute = 'main'\n{sink}\n")
    feedweir.start_and_wait()
    feedweir.cli("pause", "broker")
    with job.connect(url) as db:
        job.fill(db, 0, events)
    feedweir.wait_for_events(events)
    begun = time.monotonic()
    feedweir.cli("resume", "broker")
    ended = wait_until(lambda: feedweir.status()["sinks"]["broker"]["cursor"] == entries, every=0.05)
    feedweir.stop()
    return entries / (ended - begun)


@contextmanager
def running(broker: str) -> Iterator[int]:
    """Gives its port."""
    port = free_port()
    os.environ["KAFKA_COMPILER_LEVEL"] = "4"
    arguments = [tempfile.mkdtemp(), str(port), "0", str(free_port()), str(free_port())]
    kinds = ["epmd", broker] if broker == "rabbitmq" else [broker]
    script, quiet = ROOT / "tests/setup/broker", subprocess.DEVNULL
    processes = [subprocess.Popen([script, kind, *arguments], stdout=quiet, stderr=quiet) for kind in kinds]
    try:
        wait_until(lambda: socket.create_connection(("127.0.0.1", port)), every=0.2)
        yield port
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure(broker: str) -> str:
    with running(broker) as port:
        login = f"feedweir:s3cret%2Fpass@127.0.0.1:{port}"
        return spread([rate(SINKS[broker].format(login=login, port=port, run=run)) for run in range(3)])


if __name__ == "__main__":
    for name in SINKS:
        print(f"{name}: {measure(name)} entries/s")
