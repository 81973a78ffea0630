"""A thousand routes beside one, on a PostgreSQL outbox. Each clinic's route keeps its own catchment."""

import argparse
import shutil
import statistics
import time
from collections import defaultdict
from pathlib import Path

import job
from harness import ROOT, Feedweir, cpu_seconds, spread, wait_until

CLINICS = 1000
# No two events in a row are of one clinic, which is the worst case for the journal.
INSERT = f"""insert into feedweir_outbox (kind, action, uuid, subject, attributes)
    select 'org.openmrs.Obs', 'CREATED', md5(n::text)::uuid, md5('p' || mod(n, 20000))::uuid, json_build_object(
        'catchment', 'KE%Kisumu%Nyando%V' || mod(n::bigint * 7919, {CLINICS}) || '%40101', 'concept', md5('c' || mod(n, 50))::uuid)
    from generate_series({{first}}, {{last}}) n"""
LONE_EVENTS = 20
Figures = dict[str, float]


class Parent:
    """`village` is each route's pattern for that part of the address, with `{}` for the route's number."""

    def __init__(self, routes: int, village: str, has_selector: bool = True) -> None:
        self.url, self.routes, self.village, self.events = job.new_database(), routes, village, 0
        # The selector of a filter does not count behind one that has none. This one keeps everything.
        self.filters = "['catchment']" if has_selector else "['puppet', 'catchment']"
        self.feedweir = job.with_feeds(Feedweir(self.config()))
        (self.feedweir.dir / "plugins").mkdir()
        if not has_selector:
            shutil.copy(ROOT / "tests/fixtures/puppet.wasm", self.feedweir.dir / "plugins")
        self.feedweir.cli("outbox", "install", "app")
        self.db = job.connect(self.url)
        begun = time.monotonic()
        self.feedweir.start_and_wait()
        self.start_seconds = time.monotonic() - begun

    def config(self, first_village: str | None = None) -> str:
        def route(number: int) -> str:
            village = first_village if first_village and number == 0 else self.village.format(number)
            return f"""[routes.r{number}]\nsources = ['app']\nfeeds = 'feeds.json'\nfilters = {self.filters}
                settings.catchment.pattern = 'KE%Kisumu%*%{village}%*'\n"""

        return job.source(self.url) + "".join(map(route, range(self.routes)))

    def insert(self, count: int) -> None:
        self.db.execute(INSERT.format(first=self.events, last=self.events + count - 1).encode())
        self.events += count

    def drain(self, count: int, entries_each: int = 1) -> Figures:
        """The status is asked for only once the outbox is empty, so that asking does not slow the drain."""
        before = self.entries()
        self.feedweir.cli("pause", "source:app")
        self.insert(count)
        self.db.execute("checkpoint")
        [(last,)] = self.db.execute("select max(id) from feedweir_outbox")
        self.feedweir.request("/admin/sources/app/resume", {})
        begun = time.monotonic()
        wait_until(lambda: not self.db.execute("select from feedweir_outbox where id = %s", [last]).rowcount)
        rate = count / (self.feedweir.wait_for_events(self.events) - begun)
        if self.entries() - before != count * entries_each:
            raise AssertionError(f"each event must go to exactly {entries_each} of the routes")
        return {"Drain, events/s": rate, "Peak memory, MiB": self.feedweir.peak_mib()}

    def entries(self) -> int:
        return sum(int(route["entries"]) for route in self.feedweir.status()["routes"].values())

    def cost_of(self, events: int) -> tuple[float, float]:
        """Gives the KiB written to files and the CPU's milliseconds, in one second that begins with the events."""
        pid = self.feedweir.process.pid

        def written() -> int:
            return int(Path(f"/proc/{pid}/io").read_text().split("write_bytes:")[1].split()[0])

        bytes_before, cpu_before = written(), cpu_seconds(pid)
        if events:
            self.insert(events)
        time.sleep(1)
        return (written() - bytes_before) / 1024, (cpu_seconds(pid) - cpu_before) * 1000

    def lone_event(self) -> Figures:
        """What an idle second costs is taken off."""
        time.sleep(2)
        idle = statistics.median(self.cost_of(0)[1] for _ in range(5))
        kib, millis = zip(*(self.cost_of(1) for _ in range(LONE_EVENTS)), strict=True)
        self.feedweir.wait_for_events(self.events)
        return {
            "A lone event, KiB written": statistics.median(kib),
            "A lone event, ms of CPU": statistics.median(millis) - idle,
            "Idle, ms of CPU a second": idle,
        }

    def admin(self) -> Figures:
        """A change is live when the log says so, which is after the route has been started again."""
        log, changes, statuses = self.feedweir.dir / "log", [], []
        for number in range(5):
            time.sleep(1)
            config, logged = self.config(f"Elsewhere{number}"), log.stat().st_size
            self.feedweir.configure(config)
            begun = time.monotonic()
            changes.append(wait_until(lambda: is_reloaded(log, logged), every=0.005) - begun)  # noqa: B023
        for _ in range(21):
            begun = time.monotonic()
            self.feedweir.request("/admin/status")
            statuses.append(time.monotonic() - begun)
        return {
            "A change to one route is live, ms": statistics.median(changes) * 1000,
            "/admin/status, ms": statistics.median(statuses) * 1000,
            "Start until all run, s": self.start_seconds,
        }

    def close(self) -> None:
        self.feedweir.stop()
        self.db.execute("drop table feedweir_outbox")
        shutil.rmtree(self.feedweir.dir)


def is_reloaded(log: Path, logged: int) -> bool:
    with log.open("rb") as file:
        file.seek(logged)
        return b"the configuration is reloaded" in file.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--backlog", type=int, default=300_000)
    parser.add_argument("--only", type=int, nargs="*", help="the columns to measure, from 1")
    options = parser.parse_args()
    # Each column has its routes, their village, whether the selector counts, its backlog and the entries of an event.
    columns = {
        "1 route": (1, "*", True, options.backlog, 1),
        "1,000 routes": (CLINICS, "V{}", True, options.backlog, 1),
        "1,000 with no selector": (CLINICS, "V{}", False, options.backlog // 150, 1),
        "1,000 that all keep each event": (CLINICS, "*", True, options.backlog // 300, CLINICS),
    }
    names = [name for number, name in enumerate(columns, 1) if number in (options.only or [number])]
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in range(options.runs):
        for name in names:
            routes, village, has_selector, backlog, entries_each = columns[name]
            parent = Parent(routes, village, has_selector)
            figures = parent.drain(backlog, entries_each)
            figures |= parent.lone_event() | parent.admin() if run == 0 else {}
            parent.close()
            for figure, value in figures.items():
                table[figure][name].append(value)
    print(f"| | {' | '.join(names)} |")
    for figure, values in table.items():
        cells = (spread(values[name]) if len(values[name]) > 1 else f"{values[name][0]:,.1f}" for name in names)
        print(f"| {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
