"""The job: an outbox in PostgreSQL, a filter that drops a tenth, two links and a synced file."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

import psycopg

from harness import Feedweir

Connection = psycopg.Connection[tuple[object, ...]]
LINKS = {"rest": "/ws/rest/v1/obs/{uuid}?v=full", "fhir": "/ws/fhir/Observation/{uuid}"}
FEED = {
    "kind": "org.openmrs.Obs",
    "enabled": True,
    "title": "Observation",
    "category": "observation",
    "linkTemplates": LINKS,
}
FILE_SINK = "[sinks.file]\nroute = 'main'\ntype = 'file'\npath = 'out.jsonl'\n"
INSERT = """insert into feedweir_outbox (kind, action, uuid, subject, attributes)
    select 'org.openmrs.Obs', 'CREATED', md5(n::text)::uuid, md5('p' || n / 20)::uuid, json_build_object(
        'catchment', case when mod(n, 10) = 9 then 'KE%Siaya%Bondo%Usenge%40609' else 'KE%Kisumu%Nyando%Ahero%40101' end,
        'concept', md5('c' || mod(n, 50))::uuid)
    from generate_series({first}, {last}) n"""


def new_database() -> str:
    server, name = os.environ["FEEDWEIR_TEST_POSTGRES"], f"bench_{uuid.uuid4().hex}"
    with connect(server) as db:
        db.execute(f"create database {name}".encode())
    return f"{server.rsplit('/', 1)[0]}/{name}"


def connect(url: str) -> Connection:
    return psycopg.connect(url, autocommit=True)


def route(name: str, source: str = "app") -> str:
    return f"""[routes.{name}]\nsources = ['{source}']\nfeeds = 'feeds.json'\nfilters = ['catchment']
        settings.catchment.pattern = 'KE%Kisumu%*%*%*'\n"""


def source(url: str, name: str = "app") -> str:
    return f"[sources.{name}]\ntype = 'sql'\nurl = '{url}'\n"


def with_feeds(feedweir: Feedweir) -> Feedweir:
    (feedweir.dir / "feeds.json").write_text(json.dumps({"feedConfigurations": [FEED]}))
    return feedweir


def router(url: str, more: str = FILE_SINK) -> Feedweir:
    """With its outbox made, and not yet running."""
    feedweir = with_feeds(Feedweir(source(url) + route("main") + more))
    feedweir.cli("outbox", "install", "app")
    return feedweir


def insert(db: Connection, number: int) -> None:
    db.execute(INSERT.format(first=number, last=number).encode())


def fill(db: Connection, first: int, count: int) -> None:
    """Ten to a transaction."""
    ten = INSERT.format(first="i", last="i + 9")
    db.execute("set synchronous_commit = off")
    db.execute(f"do $$ begin for i in {first}..{first + count - 1} by 10 loop {ten}; commit; end loop; end $$".encode())
    db.execute("reset synchronous_commit")
    db.execute("checkpoint")


def is_kept(number: int) -> bool:
    return number % 10 != 9


def id_of(text: str) -> str:
    return str(uuid.UUID(hashlib.md5(text.encode()).hexdigest()))


def verify(output: Path, numbers: Iterable[int]) -> None:
    """Exactly the kept events, in order, each with its own subject and links."""
    with output.open() as lines:
        for number, line in zip(filter(is_kept, numbers), lines, strict=True):
            entry, own = json.loads(line), id_of(str(number))
            links = {name: link.format(uuid=own) for name, link in LINKS.items()}
            expected = {"uuid": own, "subject": id_of(f"p{number // 20}"), "action": "CREATED", "links": links}
            if {key: entry[key] for key in expected} != expected:
                raise AssertionError(f"event {number} came as {line}")
