"""feedweir against itself: a larger backlog, a deeper feed and a long parked list."""

import http.client
import shutil
import statistics
import subprocess
import time

import job
import race
from harness import ROOT, TOKEN, Feedweir, wait_until

READER = "[readers.reader]\nroute = 'main'\n"


def request_times(feedweir: Feedweir, paths: list[str]) -> list[float]:
    connection, times = http.client.HTTPConnection("127.0.0.1", feedweir.port), []
    for path in paths:
        begun = time.monotonic()
        connection.request("GET", path, headers={"authorization": f"Bearer {TOKEN}"})
        reply = connection.getresponse()
        if reply.status != 200 or len(reply.read()) < 30_000:
            raise AssertionError(f"{path} gave no full page")
        times.append((time.monotonic() - begun) * 1000)
    return times


def pages_a_second(feedweir: Feedweir, pages: int) -> float:
    load = ["wrk", "-t1", "-c8", "-d5s", "-H", f"authorization: Bearer {TOKEN}", "-s", str(ROOT / "benches/pages.lua")]
    report = subprocess.check_output([*load, f"http://127.0.0.1:{feedweir.port}", "--", str(pages)], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise AssertionError(report)
    return float(report.split("Requests/sec:")[1].split()[0])


def reads(feedweir: Feedweir, entries: int) -> str:
    """Pages of 100 from all over the feed, and a reader half-way through it."""
    pages = [f"/main/ws/atomfeed/observation/{index * 7919 % (entries // 100) + 1}" for index in range(2000)]
    feedweir.cli("seek", "reader", str(entries // 2))
    page = statistics.median(request_times(feedweir, pages))
    read = statistics.median(request_times(feedweir, ["/extensions/v1/admin/outbox/reader?limit=100"] * 1000))
    rate = pages_a_second(feedweir, entries // 100)
    return f"an Atom page {page:.2f} ms, a cursor read {read:.2f} ms, {rate:,.0f} pages/s"


def first_read(parent: Feedweir) -> str:
    """A million entries into another feedweir's journal, which is killed half-way."""
    url = f"http://127.0.0.1:{parent.port}/main/ws/atomfeed"
    child = Feedweir(
        f"[sources.up]\ntype = 'atom'\nurl = '{url}'\ncategories = ['observation']\nauth.bearer = '{TOKEN}'\n"
    )
    begun = time.monotonic()
    child.start()
    wait_until(lambda: child.status()["journal"]["events"] > 500_000, every=0.2)
    child.process.kill()
    child.process.wait()
    child.start()
    ended = wait_until(lambda: child.status()["journal"]["events"] > 1_000_000, every=0.2)
    figures = f"{1_000_000 / (ended - begun):,.0f} entries/s, {child.peak_mib():.0f} MiB"
    child.stop()
    shutil.rmtree(child.dir)
    return figures


def milliseconds(feedweir: Feedweir, paths: list[str]) -> str:
    def one(path: str) -> float:
        begun = time.monotonic()
        feedweir.request(path)
        return (time.monotonic() - begun) * 1000

    return ", ".join(f"{path} {statistics.median(one(path) for _ in range(3)):,.0f} ms" for path in paths)


def many_parked(count: int) -> None:
    url = job.new_database()
    feedweir = job.router(url)
    with job.connect(url) as db:
        db.execute(
            "insert into feedweir_outbox (kind, action) select n, 'A' from generate_series(1, %s::int) n", [count]
        )
    feedweir.start_and_wait()
    wait_until(lambda: feedweir.status()["journal"]["parked"] == count, every=2)
    lists = [f"/admin/parked{page}after={count // 2}" for page in ("?", "?stage=source&", "?name=app&", ".html?")]
    print(f"With {count:,} parked: {milliseconds(feedweir, [*lists, '/admin/status', '/admin/explain?id=x'])}")
    feedweir.stop()


def backlog(count: int) -> None:
    url = job.new_database()
    feedweir = job.router(url, job.FILE_SINK + READER)
    with job.connect(url) as db:
        race.warm_up(feedweir, db)
        job.fill(db, 10, count)
    rate = race.drain(feedweir, 10, count)[race.RATE]
    print(f"A backlog of {count:,}: {rate:,.0f} events/s, {feedweir.peak_mib():.0f} MiB")
    print(f"At {count * 9 // 10:,} entries: {reads(feedweir, count * 9 // 10)}")
    if count > 2_000_000:
        print(milliseconds(feedweir, [f"/admin/explain?id={job.id_of('p1')}"]))
        print(f"The atom source: {first_read(feedweir)}")
    feedweir.stop()
    print(f"The journal has {(feedweir.dir / 'feedweir.db').stat().st_size / count:.0f} bytes for each event")
    job.verify(feedweir.output, [0, *range(10, 10 + count)])
    shutil.rmtree(feedweir.dir)


if __name__ == "__main__":
    for size in (33_340, 300_000, 3_333_340):
        backlog(size)
    many_parked(1_000_000)
