"""The preset for OpenMRS on MariaDB: what its triggers cost, and what its lookups allow."""

import os
import subprocess
import time
from urllib.parse import urlsplit

import job
from harness import ROOT, Feedweir, spread, wait_until

SERVER = urlsplit(os.environ["FEEDWEIR_TEST_MYSQL"])
PATIENTS, OBSERVATIONS, TIMED = 10_000, 200_000, 20_000


def sql(text: str, database: str = "emr") -> float:
    """Gives the time that it took."""
    client = [
        "mariadb",
        "--no-defaults",
        "-h127.0.0.1",
        f"-P{SERVER.port}",
        f"-u{SERVER.username}",
        f"-p{SERVER.password}",
        database,
    ]
    begun = time.monotonic()
    subprocess.run(client, input=text, text=True, check=True)
    return time.monotonic() - begun


def observe(first: int, count: int) -> None:
    """Twenty in a row are of one patient, as in an encounter."""
    columns = f"seq, uuid(), (seq div 20 * 7919) mod {PATIENTS} + 1, seq mod 200 + 1"
    sql(
        f"insert into obs (obs_id, uuid, person_id, concept_id) select {columns} from seq_{first}_to_{first + count - 1}"
    )


def insert_times() -> str:
    """In microseconds, one statement at a time and with no commit between."""
    inserts = "".join(
        f"insert into obs (obs_id, uuid, person_id, concept_id) values ({n}, uuid(), 1, 1);\n" for n in range(TIMED)
    )
    return spread([sql(f"begin; {inserts} rollback") / TIMED * 1e6 for _ in range(5)])


def drain(feedweir: Feedweir, first: int, count: int) -> str:
    feedweir.start_and_wait()
    wait_until(lambda: feedweir.status()["sources"]["emr"]["state"] == "running")
    rates = []
    for run in range(3):
        feedweir.cli("pause", "source:emr")
        observe(first + run * count, count)
        begun = time.monotonic()
        feedweir.cli("resume", "source:emr")
        rates.append(count / (feedweir.wait_for_events((run + 1) * count) - begun))
    if sum(route["entries"] for route in feedweir.status()["routes"].values()) != 3 * count:
        raise AssertionError("each observation must go to exactly one route")
    figures = f"{spread(rates)} events/s, {feedweir.peak_mib():.0f} MiB"
    feedweir.stop()
    return figures


def router(patterns: list[str]) -> Feedweir:
    routes = (
        job.route(f"r{index}", "emr").replace("KE%Kisumu%*%*%*", pattern) for index, pattern in enumerate(patterns)
    )
    return job.with_feeds(
        Feedweir(job.source(SERVER._replace(path="/emr").geturl(), "emr") + "preset = 'openmrs'\n" + "".join(routes))
    )


def main() -> None:
    sql("create database emr", "mysql")
    sql((ROOT / "tests/fixtures/openmrs.sql").read_text())
    sql(f"""insert into concept (concept_id, uuid) select seq, uuid() from seq_1_to_200;
        insert into person (person_id, uuid) select seq, uuid() from seq_1_to_{PATIENTS};
        insert into patient (patient_id) select person_id from person;
        insert into person_address (person_address_id, uuid, person_id, country, state_province)
            select person_id, uuid(), person_id, 'KE', concat('c', person_id mod 100) from person""")
    print(f"An insert with no trigger: {insert_times()} µs")
    one = router(["KE%*%*%*%*"])
    one.cli("outbox", "install", "emr")
    print(f"An insert with the trigger: {insert_times()} µs")
    print(f"One route: {drain(one, 1, OBSERVATIONS)}")
    many = router([f"KE%c{index}%*%*%*" for index in range(100)])
    print(f"100 catchment routes: {drain(many, 10 * OBSERVATIONS, OBSERVATIONS // 20)}")


if __name__ == "__main__":
    main()
