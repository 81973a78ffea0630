"""The clients that read, and the ends of the sinks. Each request goes to any node."""

import contextlib
import http.client
import json
import math
import os
import threading
import time
import urllib.error
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from random import Random
from typing import Any
from xml.etree import ElementTree

from history import BLANK, Delivery, Sighting, Stream
from records import is_spared
from system import System

ATOM = "{http://www.w3.org/2005/Atom}"
SUBJECT = "{urn:feedweir:atom:1}subject"
# Seconds. A node that is frozen or busy goes on for a while with a file that has been mended.
STALE_FOR = 30


def is_tombstone(entry: Any) -> bool:
    return bool(entry["category"] == "erasure")


def take(stream: Stream, entries: list[Any], began: float) -> None:
    """Notes entries of the format `json` that have just arrived."""
    ended = time.monotonic()
    for entry in entries:
        if is_tombstone(entry):
            stream.tombstones.append(Delivery(entry["id"], entry["uuid"].lower(), began, ended, entry["seq"]))
        else:
            token = entry["links"].get("rest", "an entry with no link")
            stream.deliveries.append(Delivery(entry["id"], token, began, ended, entry["seq"]))


class Client:
    def __init__(self, system: System, stream: Stream, random: Random) -> None:
        self.system, self.stream, self.random = system, stream, random
        self.page, self.acknowledged, self.node = 1, 0, system.nodes[0]

    def request(self, path: str, body: object = None) -> bytes:
        self.node = self.random.choice(self.system.nodes)
        return self.node.request(path, body, patience=1)

    def run(self, stop: threading.Event) -> None:
        step: Callable[[], bool] = self.read_atom if self.stream.category else self.read_cursor
        has_more = False
        while not stop.wait(0 if has_more else 0.2):
            has_more = False
            with contextlib.suppress(OSError, http.client.HTTPException):
                try:
                    has_more = step()
                except urllib.error.HTTPError as error:
                    self.judge(error)

    def judge(self, error: urllib.error.HTTPError) -> None:
        """A file that is cut off may lack the route or the reader, but that takes no page away."""
        why = error.read().decode(errors="replace") if error.code == 404 else ""
        may_lack_it = time.monotonic() < self.node.cut_until + STALE_FOR and "has no page" not in why
        if error.code != 503 and not (error.code in (401, 403, 404) and may_lack_it):
            self.stream.complaints.append(f"{error.url} answered {error.code} {why}")

    def look(self, number: int) -> Sighting:
        began = time.monotonic()
        reply = self.request(f"/{self.stream.route}/ws/atomfeed/{self.stream.category}/{number}")
        ended, feed, entries = time.monotonic(), ElementTree.fromstring(reply), []
        for entry in feed.iter(f"{ATOM}entry"):
            id, content = entry.findtext(f"{ATOM}id", "").rsplit(":", 1)[1], entry.findtext(f"{ATOM}content", "")
            if self.stream.category == "erasure":
                token = content.strip().lower()
            else:
                # A blank has no link while the node's file is cut off before the route's feeds.
                token = json.loads(content).get("rest", BLANK)
            if token == BLANK and entry.find(SUBJECT) is not None:
                self.stream.complaints.append(f"the blank {id} still has its subject")
            entries.append(Delivery(id, token, began, ended))
        self.stream.pages.append(Sighting(number, entries, feed.find(f"{ATOM}link[@rel='next-archive']") is not None))
        return self.stream.pages[-1]

    def read_atom(self) -> bool:
        """As ICT4H's client does, with a look back at any earlier page."""
        _, entries, has_next = self.look(self.page)
        had = self.stream.tombstones if self.stream.category == "erasure" else self.stream.deliveries
        ids = [entry.id for entry in entries]
        had += entries[ids.index(had[-1].id) + 1 :] if had and had[-1].id in ids else entries
        self.page += has_next
        if self.random.random() < 0.3:
            self.look(self.random.randint(1, self.page))
        return has_next

    def read_cursor(self) -> bool:
        path, began = "/extensions/v1/admin/outbox/reader", time.monotonic()
        entries = json.loads(self.request(f"{path}?limit=50"))["events"]
        if entries:
            take(self.stream, entries, began)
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


def read_to_end(system: System, route: str) -> list[str]:
    """Gives the tokens of a route's entries that are not blank. The faults must be over."""
    client, has_more = Client(system, Stream(route, category="record"), Random(0)), True
    while has_more:
        with contextlib.suppress(TimeoutError):
            has_more = client.read_atom()
    return [one.token for one in client.stream.deliveries if one.token != BLANK]


def follow(path: Path, stream: Stream, stop: threading.Event) -> None:
    """Reads a file sink's lines as they come, since a mark is judged by when they came."""
    seen = b""
    while not stop.wait(0.2):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            # Two reads could join a torn line to what was written in its place.
            more = os.pread(file.fileno(), 1 << 20, len(seen))
            whole = more[: more.rfind(b"\n") + 1]
            take(stream, [json.loads(line) for line in whole.splitlines()], -math.inf)
            seen += whole
    if seen and path.read_bytes() != seen:
        stream.complaints.append("in the end the file is not the lines that it was seen to get")


def receive(stream: Stream) -> int:
    """Starts a webhook's receiver, and gives its port."""
    # No sink can pass an entry of a spared record before it has arrived. So a delivery of later ones began after that.
    milestones = [(0, -math.inf)]

    class Hook(BaseHTTPRequestHandler):
        timeout = 2

        def do_POST(self) -> None:
            with contextlib.suppress(OSError, ValueError):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                # A file that is cut off before the line `batch` sends entries one by one.
                entries = body if isinstance(body, list) else [body]
                take(stream, entries, next(at for seq, at in reversed(milestones) if seq < entries[0]["seq"]))
                for entry in entries:
                    if entry["seq"] > milestones[-1][0] and not is_tombstone(entry) and is_spared(int(entry["uuid"])):
                        milestones.append((entry["seq"], time.monotonic()))
                self.send_response(204)
                self.end_headers()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
