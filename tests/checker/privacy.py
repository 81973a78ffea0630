"""The faults by which a subject is erased or marked."""

import contextlib
import http.client
import math
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from random import Random

import psycopg
from harness import LOCAL, TOKEN

import application
from history import History, Mark
from records import NUMBERS, spell
from system import Node, System

# Seconds, and longer than any faults in a row keep a node from its journal.
PATIENCE = 180


def erase(system: System, owner: str, random: Random) -> Iterator[float]:
    """If a commit's reply is lost, the owner may be erased twice. The ledger knows."""
    for _ in range(PATIENCE):
        with contextlib.suppress(psycopg.Error):
            return application.erase(system.servers[0].url(), owner, random)
        yield 1


def insist(node: Node, method: str, path: str, history: History) -> float:
    """Repeats a call until it is confirmed, and gives that time.

    It stays with one node and waits for each answer. A call that was abandoned at a frozen node could undo a later one.
    """
    deadline = time.monotonic() + PATIENCE
    url, headers = f"http://127.0.0.1:{node.port}{path}", {"authorization": f"Bearer {TOKEN}"}
    while time.monotonic() < deadline:
        try:
            with LOCAL.open(urllib.request.Request(url, headers=headers, method=method), timeout=PATIENCE):
                return time.monotonic()
        except urllib.error.HTTPError as error:
            if error.code != 503:
                history.complaints.append(f"{method} {url} answered {error.code}")
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(0.3)
    history.complaints.append(f"{method} {url} was never confirmed")
    return math.inf


def mark(system: System, history: History, kind: str, owner: str, random: Random) -> Iterator[float]:
    def call(method: str) -> float:
        # A mark on 7 would also cover another subject's record 7, unless it is narrowed.
        narrowing = f"?subject={owner}" if owner in NUMBERS else ""
        path = f"/admin/marks/{spell(owner, random)}/{kind}{narrowing}"
        return insist(random.choice(system.nodes), method, path, history)

    asked, confirmed = time.monotonic(), call("PUT")
    yield random.uniform(1, 6)
    unrecorded: frozenset[str] = frozenset()
    if kind == "restriction":
        with contextlib.suppress(psycopg.Error):
            unrecorded = application.taken_since(system.servers[0].url(), owner, confirmed)
    lifting, lifted = time.monotonic(), call("DELETE")
    history.marks.append(Mark(owner, kind, asked, confirmed, lifting, lifted, unrecorded))
