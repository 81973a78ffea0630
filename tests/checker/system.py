"""The nodes, their databases and the links between them."""

import json
import math
import shutil
from pathlib import Path

from harness import ROOT, Feedweir

import application
from postgres import Postgres
from proxy import Proxy

FEEDS = {"feedConfigurations": [{"kind": "record", "enabled": True, "linkTemplates": {"rest": "{token}"}}]}
# Each filter stops secrets of its own. `guard` needs its settings for that. `match` drops what has the attribute
# `drop`, and shadows the bundled plugin of that name, which would keep everything.
PLUGINS = {
    "guard": (ROOT / "plugins/prebuilt/match.wasm").read_bytes(),
    "match": (ROOT / "tests/fixtures/puppet.wasm").read_bytes(),
}
CONFIG = """
node = '{node}'
public_url = 'http://feeds.example'
[journal]
url = '{journal}'
[sources.app]
type = 'sql'
url = '{source}'
timeout = '3s'
[routes.guarded]
sources = ['app']
feeds = 'feeds.json'
filters = ['guard', 'match']
settings.guard.deny = [{{ secret = 'yes' }}]
atom.page_size = 17
[routes.all]
sources = ['app']
feeds = 'feeds.json'
[readers.reader]
route = 'guarded'
[sinks.file]
route = 'guarded'
type = 'file'
path = 'out.jsonl'
node = 'n0'
[sinks.hook]
route = 'all'
type = 'webhook'
url = 'http://127.0.0.1:{hook}/'
batch = 20
"""
# Each ward has a route, whose filter has a selector.
WARD = """[routes.ward{0}]
sources = ['app']
feeds = 'feeds.json'
filters = ['guard']
settings.guard.allow = [{{ ward = '{0}' }}]
"""


class Node(Feedweir):
    def __init__(self, name: str, source: Postgres, journal: Postgres | None, hook: int, wards: int) -> None:
        self.name, self.to_source = name, Proxy(source.port)
        self.to_journal = Proxy(journal.port) if journal else None
        url = journal.url(self.to_journal.port) if journal and self.to_journal else "sqlite://feedweir.db"
        super().__init__(CONFIG.format(node=name, journal=url, source=source.url(self.to_source.port), hook=hook))
        (self.dir / "feeds.json").write_text(json.dumps(FEEDS))
        self.file = self.dir / "feedweir.toml"
        self.config = "on_missing = 'hold'\n" + self.file.read_text() + "".join(map(WARD.format, range(wards)))
        self.file.write_text(self.config)
        # Its file was last cut off until this time.
        self.cut_until = -math.inf
        (self.dir / "plugins").mkdir()
        for plugin, module in PLUGINS.items():
            self.plugin(plugin).write_bytes(module)

    def plugin(self, name: str) -> Path:
        return self.dir / f"plugins/{name}.wasm"


class System:
    def __init__(self, wards: int) -> None:
        self.wards = wards
        self.servers: list[Postgres] = []
        self.nodes: list[Node] = []

    def start(self, is_cluster: bool, hook: int) -> None:
        """The first server is the source's, and any second the journal's."""
        self.servers.extend(Postgres() for _ in range(1 + is_cluster))
        source, journal = self.servers[0], self.servers[1] if is_cluster else None
        application.create_tables(source.url())
        for index in range(3 if is_cluster else 1):
            node = Node(f"n{index}", source, journal, hook, self.wards)
            node.cli("outbox", "install", "app")
            node.start()
            self.nodes.append(node)

    def stop(self) -> None:
        for node in self.nodes:
            node.process.kill()
            node.process.wait()
        for server in self.servers:
            server.crash()
            shutil.rmtree(server.dir)
