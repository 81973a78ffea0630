"""Runs Debezium's outbox router and the preset `debezium` on one table, and compares what consumers would get."""

import json
import os
import subprocess
import sys
import tomllib
from typing import Any

import job
from brokers import running
from debezium import Debezium
from harness import ROOT, Feedweir, wait_until

TABLE = "create table outboxevent (id uuid primary key, aggregatetype text, aggregateid text, type text, payload jsonb)"
TYPES = ["Order", "shop.Order", "order-line"]
PAYLOADS = ['{"b": [1.50, 1e3], "a": "é\\n\\"😀"}', "[1, 2]", '"text"', "7", "null", "{}", None]


def seen(lines: list[str]) -> list[Any]:
    """Debezium also names its own connector and task in headers."""
    messages = [json.loads(line) for line in lines]
    for message in messages:
        message["headers"] = {name: text for name, text in message["headers"].items() if "__debezium" not in name}
    return sorted(json.dumps([message[part] for part in ("topic", "key", "headers", "value")]) for message in messages)


def preset(url: str, port: int) -> Feedweir:
    text = (ROOT / "config/debezium/feedweir.toml").read_text()
    own = text[text.index("[sources.app]") : text.index("# The admin")]
    settings = tomllib.loads(own)
    own = own.replace(settings["sources"]["app"]["url"], url)
    return Feedweir(own.replace(settings["sinks"]["kafka"]["brokers"][0], f"127.0.0.1:{port}"))


def main(port: int) -> int:
    url = job.new_database()
    feedweir, debezium = preset(url, port), Debezium(url, "table.include.list=public.outboxevent\n", "Router")
    rows = [(kind, payload, deletes) for kind in TYPES for payload in PAYLOADS for deletes in (False, True)]
    with job.connect(url) as db:
        db.execute(TABLE)
        feedweir.cli("outbox", "install", "app")
        feedweir.start_and_wait()
        debezium.start()
        try:
            wait_until(lambda: db.execute("select 1 from pg_replication_slots where active").fetchall(), every=0.2)
            for number, (kind, payload, deletes) in enumerate(rows):
                with db.transaction():
                    insert = "insert into outboxevent values (gen_random_uuid(), %s, %s, 'Made', %s)"
                    db.execute(insert, [kind, f"é{number % 5}", payload])
                    db.execute("delete from outboxevent where %s", [deletes])
            wait_until(lambda: feedweir.status()["sinks"]["kafka"]["cursor"] == len(rows), patience=60)
            wait_until(lambda: debezium.output.read_text().count("\n") >= len(rows), patience=60)
        finally:
            feedweir.stop()
            debezium.stop()
    read = ["java", "-cp", os.environ["FEEDWEIR_TEST_KAFKA"], "Kafka", f"127.0.0.1:{port}", "read"]
    ours = seen(subprocess.run(read, capture_output=True, check=True, text=True).stdout.splitlines())
    theirs = seen(debezium.output.read_text().splitlines())
    for name, own, other in (("feedweir", ours, theirs), ("Debezium", theirs, ours)):
        print(f"{name}: {len(own)} messages", *(f"  only here: {one}" for one in own if one not in other), sep="\n")
    return int(ours != theirs)


if __name__ == "__main__":
    with running("kafka") as kafka_port:
        sys.exit(main(kafka_port))
