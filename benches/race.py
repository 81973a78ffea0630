"""feedweir and Debezium in turn, on the same events."""

import argparse
import random
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import chart
import job
from debezium import Debezium
from harness import Program, cpu_seconds, spread, wait_until

BACKLOG = 300_000
PACE = 500
# The first half warms up.
PACED = 10 * PACE
QUIET_EVENTS = 21
RATE, P50, P99 = "Drain, events/s", "Insert to output p50, ms", "Insert to output p99, ms"
MEMORY, START = "Peak memory, MiB", "Start to first event, s"
Figures = dict[str, float]


def last_line_is_of(program: Program, number: int) -> bool:
    with program.output.open("rb") as file:
        file.seek(max(program.written() - 1000, 0))
        tail = file.read()
    return tail.endswith(b"\n") and job.id_of(str(number)).encode() in tail


def warm_up(program: Program, db: job.Connection) -> None:
    """Leaves the replication slot, the journal and the caches as a first run does."""
    program.start()
    if isinstance(program, Debezium):
        wait_until(lambda: db.execute("select from pg_stat_replication where state = 'streaming'").rowcount)
    job.insert(db, 0)
    wait_until(program.written, patience=60)
    time.sleep(1)
    program.stop()


def drain(program: Program, first: int, count: int) -> Figures:
    """The rate counts from the first line to the last."""
    before, begun = program.written(), time.monotonic()
    program.start()
    first_at = wait_until(lambda: program.written() > before, every=0.002)
    early = program.output.read_bytes()[before:].count(b"\n") * 10 / 9
    last_at = wait_until(lambda: last_line_is_of(program, first + count - 2), every=0.005)
    return {RATE: (count - early) / (last_at - first_at), START: first_at - begun}


def latency(program: Program, db: job.Connection, numbers: Sequence[int], quiet: float = 0) -> list[float]:
    """In milliseconds, from before each insert until its line can be read. `quiet` is the least time between two."""
    arrived: list[float] = []
    tail = subprocess.Popen(["tail", "-c", f"+{program.written() + 1}", "-f", program.output], stdout=subprocess.PIPE)
    reader = threading.Thread(target=lambda: arrived.extend(time.monotonic() for _ in tail.stdout or ()))
    reader.start()
    time.sleep(0.2)
    sent, begun = [], time.monotonic()
    for index, number in enumerate(numbers):
        time.sleep(max(begun + index / PACE - time.monotonic(), quiet * random.uniform(1, 1.2)))
        sent += [time.monotonic()] if job.is_kept(number) else []
        job.insert(db, number)
    wait_until(lambda: len(arrived) >= len(sent))
    tail.terminate()
    reader.join()
    return [(end - start) * 1000 for start, end in zip(sent, arrived, strict=True)]


def idle(program: Program, db: job.Connection, numbers: range) -> Figures:
    backends = (
        "select pid from pg_stat_activity where datname = current_database() and backend_type <> 'autovacuum worker'"
    )
    pids = [program.process.pid, *(int(str(pid)) for (pid,) in db.execute(backends))]
    time.sleep(5)
    before = sum(map(cpu_seconds, pids))
    time.sleep(60)
    share = (sum(map(cpu_seconds, pids)) - before) / 60
    return {
        "Idle, % of a core": share * 100,
        "First event after a quiet spell, ms": statistics.median(latency(program, db, numbers, quiet=2)),
    }


def one_run(name: str, with_idle: bool) -> Figures:
    url = job.new_database()
    feedweir = job.router(url)
    program = feedweir if name == "feedweir" else Debezium(url)
    with job.connect(url) as db:
        warm_up(program, db)
        job.fill(db, 10, BACKLOG)
        end = 10 + BACKLOG + PACED
        try:
            figures = drain(program, 10, BACKLOG)
            times = latency(program, db, range(10 + BACKLOG, end))
            cuts = statistics.quantiles(times[len(times) // 2 :], n=100)
            figures |= {P50: cuts[49], P99: cuts[98], MEMORY: program.peak_mib()}
            figures |= idle(program, db, range(end, end + QUIET_EVENTS)) if with_idle else {}
        finally:
            program.stop()
        job.verify(program.output, [0, *range(10, end + with_idle * QUIET_EVENTS)])
        db.execute("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
        db.execute("drop table feedweir_outbox")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave Debezium out")
    parser.add_argument("--no-idle", action="store_true", help="leave the idle minute out")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()
    names = ["feedweir"] if options.alone else ["feedweir", "Debezium"]
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in range(options.runs):
        for name in names:
            for figure, value in one_run(name, run == 0 and not options.no_idle).items():
                table[figure][name].append(value)
    print(f"| | {' | '.join(names)} |")
    for figure, values in table.items():
        print(
            f"| {figure} | {' | '.join(spread(values[name], 0 if figure in (RATE, MEMORY) else 2) for name in names)} |"
        )
    if options.chart:
        medians = {
            figure: [statistics.median(table[figure][name]) for name in names] for figure in (RATE, P50, MEMORY, START)
        }
        options.chart.write_text(chart.bars(names, medians))


if __name__ == "__main__":
    main()
