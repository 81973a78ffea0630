"""Finding one subject among ten million entries, and backing them up."""

import json
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import job
import race
from harness import Feedweir, wait_until


def searches(feedweir: Feedweir, count: int) -> str:
    """Of the oldest, a middle and the newest subject, the slowest. Each is asked for once, by its command."""
    subjects = [job.id_of(f"p{number // 20}") for number in (40, count // 2, count - 40)]

    def milliseconds(subject: str, member: str, *command: str) -> float:
        begun = time.monotonic()
        answer = json.loads(feedweir.cli(command[0], subject, *command[1:], "--json"))
        if not any(answer[one] for one in member.split()):
            raise AssertionError(f"{command[0]} has not found {subject}")
        return (time.monotonic() - begun) * 1000

    questions = (("disclosures", "disclosures"), ("events entries", "explain"), ("entries", "erase", "--status"))
    return ", ".join(f"{one[1]} {max(milliseconds(id, *one) for id in subjects):,.0f} ms" for one in questions)


def back_up(feedweir: Feedweir, db: job.Connection, first: int) -> str:
    """Events come at 500 a second meanwhile."""
    made: list[float] = []
    begun = time.monotonic()

    def wait() -> None:
        made.append(wait_until(lambda: feedweir.status()["backup"]["state"] == "running", every=0.2))

    waiting = threading.Thread(target=wait)
    waiting.start()
    delays = race.latency(feedweir, db, range(first, first + race.PACED))
    waiting.join()
    return f"{made[0] - begun:.0f} s; meanwhile p50 {statistics.median(delays):.1f} ms, the slowest {max(delays):.0f} ms"


def main(count: int) -> None:
    url, backups = job.new_database(), Path(tempfile.mkdtemp())
    feedweir = job.router(url)
    config = job.source(url) + job.route("main") + job.FILE_SINK
    with job.connect(url) as db:
        race.warm_up(feedweir, db)
        job.fill(db, 10, count)
        rate = race.drain(feedweir, 10, count)[race.RATE]
        size = feedweir.status()["journal"]["bytes"]
        print(f"{count * 9 // 10:,} entries at {rate:,.0f} events/s, in {feedweir.peak_mib():.0f} MiB")
        print(f"With the indexes and one sink's disclosures, the journal has {size / count:.0f} bytes for each event")
        print(f"Searches: {searches(feedweir, count)}", flush=True)
        feedweir.configure(f"{config}[backup]\ndir = '{backups}'\n")
        wait_until(lambda: "backup" in feedweir.status())
        print(f"A backup of {size / 2**30:.1f} GiB: {back_up(feedweir, db, count + 10)}", flush=True)
    feedweir.stop()
    feedweir.configure(f"{config}[journal]\nevent_retention = '1s'\n")
    feedweir.start_and_wait()
    newest = job.id_of(f"p{(count - 40) // 20}")
    wait_until(lambda: not json.loads(feedweir.request(f"/admin/explain?id={newest}"))["events"], every=1)
    print(f"With the events pruned: {searches(feedweir, count)}", flush=True)
    feedweir.stop()
    for file in feedweir.dir.glob("feedweir.db*"):
        file.unlink()
    begun = time.monotonic()
    feedweir.cli("restore", str(backups))
    print(f"A restore: {time.monotonic() - begun:.0f} s")
    shutil.rmtree(feedweir.dir)
    shutil.rmtree(backups)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 11_111_120)
