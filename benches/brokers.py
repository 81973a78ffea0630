"""Confirmed entries a second, from a full journal into a durable queue and a file stream."""

import socket
import subprocess
import tempfile
import time

import job
from harness import ROOT, free_port, spread, wait_until

EVENTS = 111_120
ENTRIES = EVENTS * 9 // 10
SINKS = {
    "rabbitmq": "type = 'amqp'\nurl = 'amqp://{login}'\nexchange = 'e{run}'\nqueues = [{{ name = 'q{run}', binding = '#' }}]",
    "nats": "type = 'nats'\nurl = 'nats://{login}'\nstream = 's{run}'\nsubject = 's{run}.{{action}}'",
}


def rate(sink: str) -> float:
    url = job.new_database()
    feedweir = job.router(url, f"[sinks.broker]\nroute = 'main'\n{sink}\n")
    feedweir.start_and_wait()
    feedweir.cli("pause", "broker")
    with job.connect(url) as db:
        job.fill(db, 0, EVENTS)
    feedweir.wait_for_events(EVENTS)
    begun = time.monotonic()
    feedweir.cli("resume", "broker")
    ended = wait_until(lambda: feedweir.status()["sinks"]["broker"]["cursor"] == ENTRIES, every=0.05)
    feedweir.stop()
    return ENTRIES / (ended - begun)


def measure(broker: str) -> str:
    port = free_port()
    arguments = [tempfile.mkdtemp(), str(port), "0", str(free_port()), str(free_port())]
    kinds = ["epmd", broker] if broker == "rabbitmq" else [broker]
    script, quiet = ROOT / "tests/setup/broker", subprocess.DEVNULL
    processes = [subprocess.Popen([script, kind, *arguments], stdout=quiet, stderr=quiet) for kind in kinds]
    try:
        wait_until(lambda: socket.create_connection(("127.0.0.1", port)), every=0.2)
        login = f"feedweir:s3cret%2Fpass@127.0.0.1:{port}"
        return spread([rate(SINKS[broker].format(login=login, run=run)) for run in range(3)])
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    for name in SINKS:
        print(f"{name}: {measure(name)} entries/s")
