"""The application that writes, and the clients that read. Each request goes to any node."""

import contextlib
import http.client
import json
import threading
import time
import urllib.error
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from typing import Any
from xml.etree import ElementTree

import psycopg

from history import Delivery, Sighting, Stream
from system import System

ATOM = "{http://www.w3.org/2005/Atom}"
INSERT = "insert into feedweir_outbox (kind, action, uuid, attributes) values ('record', 'UPDATED', %s, %s)"


def delivery(entry: Any) -> Delivery:
    return Delivery(entry["id"], entry["links"]["rest"])


def write(url: str, random: Random, stop: threading.Event) -> None:
    """The ledger commits with the outbox, and so knows what became of a commit with no reply."""
    while not stop.wait(0.2):
        with contextlib.suppress(psycopg.Error), psycopg.connect(url) as db:
            while not stop.wait(random.uniform(0, 0.2)):
                for record in sorted(random.sample(range(40), random.randint(1, 4))):
                    [(version,)] = db.execute(
                        "update record set version = version + 1 where id = %s returning version", [record]
                    )
                    token, is_secret = uuid.uuid4().hex, random.random() < 0.2
                    db.execute(INSERT, [record, json.dumps({"token": token, "secret": "yes" if is_secret else "no"})])
                    db.execute("insert into ledger values (%s, %s, %s, %s)", [token, record, version, is_secret])
                # A late commit: later rows become visible first.
                time.sleep(random.choices([0, 0.1, 2], [90, 9, 1])[0])
                db.rollback() if random.random() < 0.1 else db.commit()


class Client:
    def __init__(self, system: System, stream: Stream, random: Random) -> None:
        self.system, self.stream, self.random = system, stream, random
        self.page, self.acknowledged = 1, 0

    def request(self, path: str, body: object = None) -> bytes:
        return self.random.choice(self.system.nodes).request(path, body, patience=1)

    def run(self, step: Callable[[], bool], stop: threading.Event) -> None:
        has_more = False
        while not stop.wait(0 if has_more else 0.2):
            has_more = False
            try:
                has_more = step()
            except urllib.error.HTTPError as error:
                if error.code != 503:
                    self.stream.complaints.append(f"{error.url} answered {error.code}")
            except (OSError, http.client.HTTPException):
                pass

    def look(self, number: int) -> tuple[list[Delivery], bool]:
        feed = ElementTree.fromstring(self.request(f"/{self.stream.route}/ws/atomfeed/record/{number}"))
        entries = [
            Delivery(
                entry.findtext(f"{ATOM}id", "").rsplit(":", 1)[1],
                json.loads(entry.findtext(f"{ATOM}content", ""))["rest"],
            )
            for entry in feed.iter(f"{ATOM}entry")
        ]
        has_next = feed.find(f"{ATOM}link[@rel='next-archive']") is not None
        self.stream.pages.append(Sighting(number, [entry.id for entry in entries], has_next))
        return entries, has_next

    def read_atom(self) -> bool:
        """As ICT4H's client does, with a look back at any earlier page."""
        entries, has_next = self.look(self.page)
        marker = self.stream.deliveries[-1:]
        self.stream.deliveries += (
            entries[entries.index(marker[0]) + 1 :] if marker and marker[0] in entries else entries
        )
        self.page += has_next
        if self.random.random() < 0.3:
            self.look(self.random.randint(1, self.page))
        return has_next

    def read_cursor(self) -> bool:
        path = "/extensions/v1/admin/outbox/reader"
        entries = json.loads(self.request(f"{path}?limit=50"))["events"]
        if entries:
            self.stream.deliveries += map(delivery, entries)
            if entries[0]["seq"] <= self.acknowledged:
                self.stream.complaints.append(f"seq {entries[0]['seq']} came again after it was acknowledged")
            try:
                self.request(f"{path}/ack", {"last_seq": entries[-1]["seq"]})
                self.acknowledged = entries[-1]["seq"]
            except urllib.error.HTTPError as error:
                # An earlier acknowledgement that was given up on may have landed meanwhile.
                if error.code != 409:
                    raise
        return len(entries) == 50


def receive(stream: Stream) -> int:
    """Starts a webhook's receiver, and gives its port."""

    class Hook(BaseHTTPRequestHandler):
        timeout = 2

        def do_POST(self) -> None:
            with contextlib.suppress(OSError, ValueError):
                stream.deliveries += map(delivery, json.loads(self.rfile.read(int(self.headers["content-length"]))))
                self.send_response(204)
                self.end_headers()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
