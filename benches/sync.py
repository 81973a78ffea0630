"""Row sync on MariaDB: a first sync to a fresh child, later edits and `sync verify`, on a fast link and a slow one.

An argument gives the number of observations in place of a million. The slow link gets a tenth of them.
"""

import contextlib
import queue
import shutil
import socket
import sys
import threading
import time
from collections import Counter
from functools import partial

from harness import ROOT, spread, wait_until

sys.path.append(str(ROOT / "tests/checker"))

from proxy import Link, Proxy
from sync_database import Database, MariaDb
from sync_nodes import Child, Parent, is_in_step

PER_PATIENT, PER_ENCOUNTER, CONCEPTS, USERS, EDITS = 100, 20, 200, 20, 15
TABLES = ("person", "patient", "person_name", "person_address", "patient_identifier", "visit", "encounter", "obs")
# Of version 4. Those of uuid() differ in a few digits only, which would flatter the indexes and the compression.
UUID = """lower(concat_ws('-', hex(random_bytes(4)), hex(random_bytes(2)), concat('4', right(hex(random_bytes(2)), 3)),
    concat(hex(8 + floor(rand() * 4)), right(hex(random_bytes(2)), 3)), hex(random_bytes(6))))"""


class Line(Proxy):
    """Counts the bytes, HTTP's own too, and holds each back for half the round trip. Its width has no limit."""

    def __init__(self, to: int, round_trip: float) -> None:
        self.round_trip, self.counting = round_trip, threading.Lock()
        self.bytes: Counter[str] = Counter()
        super().__init__(to)

    def carry(self, link: Link, source: socket.socket, target: socket.socket) -> None:
        under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with contextlib.suppress(OSError):
                for due, data in iter(under_way.get, (0, b"")):
                    time.sleep(max(0, due - time.monotonic()))
                    target.sendall(data)
            link.cut()

        far_end = threading.Thread(target=deliver, daemon=True)
        far_end.start()
        # A new connection's handshake takes a round trip.
        opened = time.monotonic() + self.round_trip
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self.counting:
                    self.bytes["up" if source is link.client else "down"] += len(data)
                under_way.put((max(opened, time.monotonic()) + self.round_trip / 2, data))
        under_way.put((0, b""))
        far_end.join()


def fill(db: Database, observations: int) -> None:
    """A patient's encounters lie far apart, as they do after years. The first person and user are the admin."""
    patients, encounters = observations // PER_PATIENT, observations // PER_ENCOUNTER

    def insert(table: str, count: int, first: int = 1, **columns: object) -> None:
        for start in range(first, first + count, 100_000):
            numbers = f"seq_{start}_to_{min(start + 100_000, first + count) - 1}"
            db.query(
                f"insert into {table} ({', '.join(columns)}) select {', '.join(map(str, columns.values()))} from {numbers}"
            )

    def during(encounter: str) -> dict[str, str]:
        moment = f"'2020-01-01' + interval {encounter} * 1987 second"
        return {"uuid": UUID, "creator": f"{encounter} mod {USERS} + 2", "date_created": moment, "location_id": "1"}

    def patient_in(encounter: str) -> str:
        return f"{encounter} * 7919 mod {patients} + {first}"

    first = USERS + 2
    insert("location", 1, uuid=UUID, name="'Ahero'")
    for table in ("encounter_type", "visit_type", "patient_identifier_type"):
        insert(table, 1, uuid=UUID, name="'General'")
    insert("concept", CONCEPTS, concept_id="seq", uuid=UUID)
    born = "'1950-01-01' + interval floor(rand() * 25000) day"
    insert(
        "person", USERS + patients, 2, person_id="seq", uuid=UUID, gender="if(rand() < 0.5, 'F', 'M')", birthdate=born
    )
    insert(
        "users", USERS, 2, user_id="seq", uuid=UUID, person_id="seq", system_id="seq", username="concat('user', seq)"
    )
    word = "left(md5(rand()), 8)"
    insert("person_name", USERS + patients, 2, uuid=UUID, person_id="seq", given_name=word, family_name=word)
    insert("patient", patients, first, patient_id="seq")
    insert("person_address", patients, first, uuid=UUID, person_id="seq", country="'KE'", city_village="'Ahero'")
    insert("patient_identifier", patients, first, patient_id="seq", identifier=word, identifier_type=1, **during("seq"))
    shared = {"patient_id": patient_in("seq"), "visit_id": "seq", **during("seq")}
    moment = shared["date_created"]
    insert("visit", encounters, 1, visit_type_id=1, date_started=moment, **shared)
    insert("encounter", encounters, 1, encounter_id="seq", encounter_type=1, encounter_datetime=moment, **shared)
    encounter = f"(seq div {PER_ENCOUNTER})"
    any_concept = f"floor(rand() * {CONCEPTS}) + 1"
    insert(
        "obs",
        encounters * PER_ENCOUNTER,
        PER_ENCOUNTER,
        person_id=patient_in(encounter),
        encounter_id=encounter,
        concept_id=any_concept,
        obs_datetime=during(encounter)["date_created"],
        value_numeric="if(seq mod 10 < 5, round(rand() * 200, 1), null)",
        value_coded=f"if(seq mod 10 between 5 and 8, {any_concept}, null)",
        value_text="if(seq mod 10 = 9, md5(rand()), null)",
        **during(encounter),
    )


def count(db: Database, table: str) -> int:
    return int(db.query(f"select count(*) from {table}")[0][0])


def settle(parent: Parent, child: Child) -> None:
    for _ in range(2):
        time.sleep(1)
        wait_until(lambda: is_in_step(parent, [child]), every=0.1, patience=3600)


def edit_times(writer: Database, reader: Database, offset: int) -> str:
    """From the commit until the other database shows it, with the link idle before each."""
    times = []
    for (uuid,) in writer.query(f"select uuid from obs order by uuid limit {EDITS} offset {offset}"):
        time.sleep(1.5)
        writer.query("update obs set comments = 'edited' where uuid = %s", [uuid])
        begun = time.monotonic()
        has_come = partial(reader.query, "select 1 from obs where uuid = %s and comments = 'edited'", [uuid])
        times.append(wait_until(has_come, every=0.005) - begun)
    return f"{spread(times, 2)} s"


def first_sync(parent: Parent, child: Child, line: Line) -> None:
    expected = {table: count(parent.db, table) for table in TABLES}
    rows = sum(expected.values())
    child.start()
    begun = time.monotonic()

    def has_all() -> bool:
        # Counting reads a whole index, so it waits for the child's word.
        return child.sync()["in_step"] and count(child.db, "obs") == expected["obs"]

    seconds = wait_until(has_all, every=0.25, patience=4 * 3600) - begun
    settle(parent, child)
    if (found := {table: count(child.db, table) for table in TABLES}) != expected:
        raise AssertionError(f"the child has {found} of {expected}")
    print(f"  First sync: {rows:,} rows in {seconds:.1f} s, {rows / seconds:,.0f} rows/s")
    print(f"  Both in step, with empty outboxes, {time.monotonic() - begun - seconds:.0f} s later")
    print(f"  Peak memory: {parent.peak_mib():.0f} MiB at the parent, {child.peak_mib():.0f} MiB at the child")
    print(f"  Bytes a row: {line.bytes['down'] / rows:.1f} down, {line.bytes['up'] / rows:.1f} up")


def verify(child: Child, line: Line) -> None:
    begun, before = time.monotonic(), line.bytes.total()
    report = child.verify()
    if report["differences"] or child.sync()["parked"]:
        raise AssertionError(f"the copies differ: {report['differences'][:10]}, {child.parked()[:10]}")
    seconds, kib = time.monotonic() - begun, (line.bytes.total() - before) / 1024
    print(f"  sync verify: {report['rows']:,} rows in {seconds:.1f} s, {kib:,.0f} KiB on the wire")


def measure(name: str, observations: int, round_trip: float) -> None:
    print(f"{observations:,} observations, {round_trip * 1000:.0f} ms added to the round trip", flush=True)
    parent = Parent(MariaDb(f"{name}_parent"), {"ahero": "{ locations = ['Ahero'] }"})
    line = Line(parent.port, round_trip)
    child = Child("ahero", MariaDb(f"{name}_child"), line)
    fill(parent.db, observations)
    for counter, number in child.db.counters().items():
        child.db.set_counter(counter, number + 1000)
    for node in (parent, child):
        node.cli("outbox", "install", "emr")
    try:
        parent.start_and_wait()
        first_sync(parent, child, line)
        print(f"  An edit at the parent: {edit_times(parent.db, child.db, 0)}")
        print(f"  An edit at the child: {edit_times(child.db, parent.db, EDITS)}")
        settle(parent, child)
        verify(child, line)
        print(f"  Peak memory by then: {parent.peak_mib():.0f} MiB and {child.peak_mib():.0f} MiB", flush=True)
    finally:
        for node in (child, parent):
            node.kill()
    for node in (parent, child):
        node.db.query(f"drop database {name}_{'parent' if node is parent else 'child'}")
        shutil.rmtree(node.dir)


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    measure("fast", size, 0)
    measure("slow", max(size // 10, PER_PATIENT), 0.6)
