"""Runs feedweir and other programs, and measures them from outside."""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TOKEN = "token-for-benchmarks"
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_until(is_done: Callable[[], object], every: float = 0.01, patience: float = 600) -> float:
    """Gives the time at which it was. A server that does not answer yet is not done."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            if is_done():
                return time.monotonic()
        except OSError:
            pass
        time.sleep(every)
    raise TimeoutError(f"waited {patience} s in vain")


def cpu_seconds(pid: int) -> float:
    """Of its living threads."""
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


class Program:
    """A process with a folder of its own."""

    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp())
        self.output = self.dir / "out.jsonl"
        self.command: list[str] = []

    def start(self) -> None:
        with (self.dir / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, cwd=self.dir, stdout=log, stderr=log)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def written(self) -> int:
        return self.output.stat().st_size if self.output.exists() else 0


class Feedweir(Program):
    """`config` goes on from the table [server]."""

    def __init__(self, config: str, port: int = 0) -> None:
        super().__init__()
        self.port = port or free_port()
        self.command = [os.environ["FEEDWEIR"], "run"]
        self.configure(config)

    def configure(self, config: str) -> None:
        head = f"[clients.admin]\ntoken = '{TOKEN}'\nscopes = ['admin']\n[server]\nlisten = '127.0.0.1:{self.port}'\n"
        (self.dir / "feedweir.toml").write_text(head + config)

    def cli(self, *arguments: str) -> str:
        return subprocess.check_output([self.command[0], *arguments], cwd=self.dir, text=True)

    def request(self, path: str, body: object = None, patience: float = 60) -> bytes:
        headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        with LOCAL.open(
            urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers), timeout=patience
        ) as reply:
            return bytes(reply.read())

    def status(self, patience: float = 60) -> Any:
        return json.loads(self.request("/admin/status", patience=patience))

    def start_and_wait(self) -> None:
        self.start()
        sections = ("sources", "routes", "sinks")

        def has_begun() -> bool:
            status = self.status()
            return bool(status["routes"]) and all(
                one["state"] != "starting" for part in sections for one in status[part].values()
            )

        wait_until(has_begun)

    def wait_for_events(self, count: int) -> float:
        """Until every route has passed so many events, and every sink that runs has their entries."""

        def is_done() -> bool:
            status = self.status()
            sinks = (sink for sink in status["sinks"].values() if sink["state"] != "paused")
            return all(route["cursor"] >= count for route in status["routes"].values()) and not any(
                sink["lag"] for sink in sinks
            )

        return wait_until(is_done, every=0.05)
