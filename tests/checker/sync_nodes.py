"""A feedweir on an application's database, as a parent or as a child, and what an admin asks of it."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from harness import Feedweir

from proxy import Proxy
from sync_database import Database

SOURCE = "[sources.emr]\ntype = 'sql'\nurl = '{url}'\npreset = 'openmrs-all'\n"
SITE = """[routes.{name}]
sources = ['emr']
filters = ['catchment']
settings.catchment = {catchment}
[clients.{name}]
token = 'token-for-the-site-{name}'
scopes = ['sync:{name}']
"""
SYNC = """[sync.parent]
url = 'http://127.0.0.1:{port}/{name}'
auth = {{ bearer = 'token-for-the-site-{name}' }}
source = 'emr'
"""


class Installation(Feedweir):
    def __init__(self, name: str, db: Database, config: str) -> None:
        super().__init__("[journal]\nurl = 'sqlite://feedweir.db'\n" + SOURCE.format(url=db.url) + config)
        self.name, self.db = name, db
        self.runs: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        super().start()
        self.runs.append(self.process)

    def kill(self) -> None:
        for process in self.runs:
            process.kill()
            process.wait()

    def parked(self) -> list[Any]:
        items, after = [], 0
        while after is not None:
            page = json.loads(self.cli("parked", "list", "--json", "--after", str(after)))
            items += page["parked"]
            after = page["next"]
        return items

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """A command that may fail."""
        command = [self.command[0], *arguments]
        return subprocess.run(command, cwd=self.dir, text=True, capture_output=True, check=False, timeout=3600)


class Parent(Installation):
    def __init__(self, db: Database, catchments: dict[str, str]) -> None:
        """Each site has the settings of its filter, in TOML."""
        sites = (SITE.format(name=name, catchment=catchment) for name, catchment in catchments.items())
        super().__init__("parent", db, "".join(sites))


class Child(Installation):
    def __init__(self, name: str, db: Database, link: Proxy) -> None:
        super().__init__(name, db, SYNC.format(port=link.port, name=name))
        self.link = link

    def sync(self) -> Any:
        """The status leaves out what is zero or not yet known."""
        return {"in_step": False, "sent": 0, "received": 0} | self.status(patience=10)["sync"]["parent"]

    def verify(self, *flags: str) -> Any:
        done = self.attempt("sync", "verify", "--json", *flags)
        if not done.stdout:
            raise AssertionError(f"{self.name}: sync verify gave no report: {done.stderr}")
        report = json.loads(done.stdout)
        if not flags and done.returncode != bool(report["differences"]):
            raise AssertionError(f"{self.name}: sync verify exited with {done.returncode} after {done.stdout}")
        return report


def is_in_step(parent: Parent, children: Sequence[Child]) -> bool:
    """At this moment. A change may still be between an outbox and its site."""
    return all(child.sync()["in_step"] for child in children) and not any(
        node.db.waiting() for node in (parent, *children)
    )
