"""The peer: Debezium's embedded engine, tuned."""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from harness import ROOT, Program

# The package has the jars of every connector, and a longer class path would slow its start.
JARS: tuple[str, ...] = (
    "debezium",
    "kafka-clients",
    "connect-",
    "postgresql",
    "jackson",
    "slf4j-api",
    "jakarta",
    "jetty",
    "jersey",
)
JARS += ("classgraph", "maven-artifact", "reflections", "protobuf-java-3", "sketches", "swagger-annotations")
OTHER_CONNECTORS = (
    "spanner",
    "vitess",
    "mongodb",
    "sqlserver",
    "db2",
    "oracle",
    "mysql",
    "mariadb",
    "cassandra",
    "informix",
)

PROPERTIES = """
name=peer
topic.prefix=peer
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
snapshot.mode=no_data
offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
offset.storage.file.filename=offsets
poll.interval.ms=5
max.batch.size=8192
max.queue.size=32768
transforms=outbox
transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
"""
FOR_THE_RACE = """
table.include.list=public.feedweir_outbox
transforms.outbox.table.field.event.key=uuid
transforms.outbox.table.field.event.payload=attributes
transforms.outbox.table.fields.additional.placement=action:envelope,subject:envelope,occurred_at:envelope
transforms.outbox.route.by.field=kind
transforms.outbox.route.topic.replacement=${routedByValue}
"""


class Debezium(Program):
    def __init__(self, url: str, properties: str = FOR_THE_RACE, program: str = "Peer") -> None:
        super().__init__()
        parts = urlsplit(url)
        name = parts.path[1:]
        database = {
            "hostname": parts.hostname,
            "port": parts.port,
            "user": parts.username,
            "password": parts.password,
            "dbname": name,
        }
        own = "".join(f"database.{key}={value}\n" for key, value in database.items())
        (self.dir / "peer.properties").write_text(f"{PROPERTIES}{properties}{own}slot.name={name}\n")
        jars = [jar for jar in sorted(Path(os.environ["DEBEZIUM_JARS"]).iterdir()) if jar.name.startswith(JARS)]
        path = ":".join([".", *(str(jar) for jar in jars if not any(other in jar.name for other in OTHER_CONNECTORS))])
        subprocess.run(
            ["javac", "-proc:none", "-cp", path, "-d", ".", ROOT / f"benches/{program}.java"], cwd=self.dir, check=True
        )
        self.command = ["java", "-cp", path, program]
