"""A PostgreSQL server that is there to be crashed."""

import contextlib
import os
import pwd
import resource
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
from harness import free_port, wait_until

# It refuses to run as root.
USER = pwd.getpwnam("nobody") if os.getuid() == 0 else None


def limit_files(pid: int, size: int) -> None:
    """To a process, a limit on the size of files is as a full disk."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


class Postgres:
    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.dir, self.port = Path(tempfile.mkdtemp()), free_port()
        if USER:
            os.chown(self.dir, USER.pw_uid, USER.pw_gid)
        self.spawn("initdb", "-D", "data", "-U", "check", "-A", "trust", "-E", "UTF8", "--no-locale", "-N").wait()
        self.start()

    def spawn(self, *command: str) -> subprocess.Popen[bytes]:
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, cwd=self.dir, user=USER.pw_uid if USER else None, stdout=quiet, stderr=quiet)

    def url(self, port: int = 0) -> str:
        return f"postgres://check@127.0.0.1:{port or self.port}/postgres?sslmode=disable"

    def start(self) -> None:
        def is_up() -> bool:
            # It will not start while a session of the one that crashed is left.
            if not hasattr(self, "process") or self.process.poll() is not None:
                self.process = self.spawn("postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", "")
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return True
            return False

        wait_until(is_up, every=0.2, patience=120)

    def pids(self) -> list[int]:
        with contextlib.suppress(OSError):
            children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
            return [self.process.pid, *map(int, children.split())]
        return [self.process.pid]

    def crash(self) -> None:
        for pid in self.pids() if self.process.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
