"""An application's database in OpenMRS's shape, on a server of tests/setup/servers.sh."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psycopg
import pymysql
from harness import ROOT
from pymysql.constants import CLIENT

SCHEMA = (ROOT / "tests/fixtures/openmrs-sync.sql").read_text()


class Copy(NamedTuple):
    # By table, in the form that its database takes back.
    rows: dict[str, Any]
    counters: dict[str, int]


class Database(ABC):
    """One connection, for one thread at a time."""

    url: str
    connection: Any

    def query(self, text: str, values: Sequence[object] | None = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(text, values)
            return list(cursor.fetchall()) if cursor.description else []

    def columns(self, table: str) -> list[str]:
        with self.connection.cursor() as cursor:
            cursor.execute(f"select * from {table} limit 0")
            return [column[0] for column in cursor.description]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.query("begin")
        try:
            yield
        except BaseException:
            self.query("rollback")
            raise
        self.query("commit")

    def waiting(self) -> int:
        return int(self.query("select count(*) from feedweir_outbox")[0][0])

    def restore(self, copy: Copy) -> None:
        """At one moment, as others see it, and their connections stay. Row numbers will be used again."""
        while True:
            with self.giving_way():
                return self.replace(copy)

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        """Ends the block quietly at a deadlock, or when a row that it refers to has just come or gone."""
        try:
            yield
        except (psycopg.errors.DeadlockDetected, psycopg.errors.ForeignKeyViolation):
            pass
        except pymysql.MySQLError as error:
            if error.args[0] not in (1213, 1451, 1452):
                raise

    @abstractmethod
    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """A transaction whose reads are all of one moment."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """The next number of each sequence."""

    @abstractmethod
    def set_counter(self, name: str, number: int) -> None: ...

    @abstractmethod
    def copy(self) -> Copy:
        """Of every table, feedweir's too. It belongs in a snapshot."""

    @abstractmethod
    def replace(self, copy: Copy) -> None: ...


class MariaDb(Database):
    def __init__(self, name: str) -> None:
        server = urlsplit(os.environ["FEEDWEIR_TEST_MYSQL"])
        self.url = server._replace(path=f"/{name}").geturl()
        self.connection = pymysql.connect(
            host=server.hostname,
            port=server.port or 0,
            user=server.username,
            password=server.password or "",
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )
        self.query(f"create database {name} character set utf8mb4")
        self.query(f"use {name}")
        self.query(SCHEMA.replace("@KEY@", "int auto_increment primary key").replace("@TIME@", "datetime"))
        self.query("set session transaction isolation level read committed")

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        self.query("set transaction isolation level repeatable read")
        with self.transaction():
            yield

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("show tables")]

    def counters(self) -> dict[str, int]:
        return dict(
            self.query("""select table_name, auto_increment from information_schema.tables
                where table_schema = database() and auto_increment is not null""")
        )

    def set_counter(self, name: str, number: int) -> None:
        self.query(f"alter table {name} auto_increment = {number}")

    def copy(self) -> Copy:
        return Copy({table: self.query(f"select * from {table}") for table in self.tables()}, self.counters())

    def replace(self, copy: Copy) -> None:
        self.query("lock tables " + ", ".join(f"{table} write" for table in copy.rows))
        self.query("set foreign_key_checks = 0")
        for table, rows in copy.rows.items():
            if rows != self.query(f"select * from {table}"):
                self.reload(table, rows)
        self.query("set foreign_key_checks = 1")
        for name, number in copy.counters.items() - self.counters().items():
            self.set_counter(name, number)
        self.query("unlock tables")

    def reload(self, table: str, rows: list[Any]) -> None:
        """As from a dump, the triggers come after the rows."""
        names = [name for name, *_ in self.query(f"show triggers where `Table` = '{table}'")]
        triggers = [self.query(f"show create trigger {name}")[0] for name in names]
        for name in names:
            self.query(f"drop trigger {name}")
        self.query(f"delete from {table}")
        if rows:
            with self.connection.cursor() as cursor:
                cursor.executemany(f"insert into {table} values ({', '.join(['%s'] * len(rows[0]))})", rows)
        for _, mode, statement, *_ in triggers:
            self.query("set sql_mode = %s", [mode])
            self.query(statement)
        self.query("set sql_mode = default")


class PostgreSql(Database):
    def __init__(self, name: str) -> None:
        server = os.environ["FEEDWEIR_TEST_POSTGRES"]
        with psycopg.connect(server, autocommit=True) as db:
            db.execute(f"create database {name}".encode())
        self.url = urlsplit(server)._replace(path=f"/{name}").geturl()
        self.connection = psycopg.connect(self.url, autocommit=True)
        self.query(SCHEMA.replace("@KEY@", "serial primary key").replace("@TIME@", "timestamp"))

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.query("set transaction isolation level repeatable read")
            yield

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("select tablename from pg_tables where schemaname = 'public'")]

    def counters(self) -> dict[str, int]:
        names = [name for (name,) in self.query("select sequencename from pg_sequences")]
        return {name: self.query(f"select last_value + is_called::int from {name}")[0][0] for name in names}

    def set_counter(self, name: str, number: int) -> None:
        self.query("select setval(%s, %s, false)", [name, number])

    def copy(self) -> Copy:
        rows = {}
        for table in self.tables():
            with self.connection.cursor() as cursor, cursor.copy(f"copy {table} to stdout") as lines:
                rows[table] = b"".join(lines)
        return Copy(rows, self.counters())

    def replace(self, copy: Copy) -> None:
        with self.transaction():
            self.query(f"lock table {', '.join(copy.rows)}")
            # This turns off the triggers, those of foreign keys too.
            self.query("set local session_replication_role = replica")
            for table, rows in copy.rows.items():
                self.query(f"delete from {table}")
                with self.connection.cursor() as cursor, cursor.copy(f"copy {table} from stdin") as lines:
                    lines.write(rows)
            for name, number in copy.counters.items():
                self.set_counter(name, number)
