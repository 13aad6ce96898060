"""What the measures share: sizes, PostgreSQL, and whatever an earlier measure has left running."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

import psycopg

from quotas.bench.speed.figures import require
from quotas.ledger.models.workloads import Ledger, Workload
from quotas.sandbox import stores
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, answers, wait_until_ready

PATIENCE_SECONDS = 280  # below the five minutes after which the scheduler retries by itself, and hides a lost wake
TROUBLE = ("WARNING", "ERROR", "CRITICAL", "Traceback")

T = TypeVar("T")


class Database:
    def __init__(self, url: str) -> None:
        self.url = url

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def states(self) -> Counter[str]:
        """How many workloads wait, are held and run."""
        query = f"SELECT state, count(*) FROM {Workload._meta.db_table} WHERE state <> 'ended' GROUP BY state"
        return Counter(dict(self.run(query)))

    def bypasses(self) -> int:
        return int(self.run(f"SELECT count(*) FROM {Workload._meta.db_table} WHERE bypassed")[0][0])

    def revision(self) -> int:
        return int(self.run(f"SELECT revision FROM {Ledger._meta.db_table}")[0][0])


class Lab:
    def __init__(self, directory: Path, postgres_url: str, scale: float, rounds: int) -> None:
        self.scale, self.rounds = scale, rounds
        self._directory, self._server = directory, Database(postgres_url)
        self._numbers = count(1)
        self._kept: dict[Hashable, object] = {}
        self._portals: list[Portal] = []
        self._cleanup = ExitStack()
        self._server.run("CREATE DATABASE migrated")
        settings = {"GPUQUOTA_DATABASE_URL": self._url_of("migrated")}
        Portal(self.new_directory(), directory / "no-cluster", settings).output("migrate")

    def sized(self, full: int, least: int = 10) -> int:
        return max(least, round(full * self.scale))

    def new_directory(self) -> Path:
        return self._directory / str(next(self._numbers))

    def shared(self, start: Callable[..., AbstractContextManager[T]], *arguments: Hashable) -> T:
        """`start(lab, *arguments)`, entered once and kept until the end of the session."""
        key = (start, arguments)
        if key not in self._kept:
            self._kept[key] = self._cleanup.enter_context(start(self, *arguments))
        return cast(T, self._kept[key])

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            with self._cleanup:
                yield
        finally:
            self._kept.clear()
            self._portals.clear()

    @contextmanager
    def portal(self, kubeconfig: Path | None = None, *, webhooks: bool = False) -> Iterator[tuple[Portal, Database]]:
        """With a database and a broker of its own, and nothing started."""
        directory = self.new_directory()
        name = f"portal_{directory.name}"
        self._server.run(f"CREATE DATABASE {name} TEMPLATE migrated")
        with stores.redis(directory / "redis") as broker:
            settings = {"GPUQUOTA_DATABASE_URL": self._url_of(name), "GPUQUOTA_BROKER_URL": broker}
            portal = Portal(
                directory, kubeconfig or directory / "no-cluster", settings, webhooks=[] if webhooks else None
            )
            self._portals.append(portal)
            try:
                yield portal, Database(self._url_of(name))
            finally:
                portal.kill()

    def check_portals(self) -> None:
        for portal in self._portals:
            portal.require_running()
            for log in portal.directory.glob("*.log"):
                lines = log.read_text(errors="replace").splitlines()
                first = next((n for n, line in enumerate(lines) if any(word in line for word in TROUBLE)), len(lines))
                require(not lines[first:], "\n".join([f"{log.name} reports trouble:", *lines[first : first + 60]]))

    def wait(self, what: str, done: Callable[[], object], pause: float = 0.02) -> None:
        started = checked = time.monotonic()
        while not done():
            if time.monotonic() - checked > 2:
                self.check_portals()
                checked = time.monotonic()
                require(checked - started < PATIENCE_SECONDS, f"waited {PATIENCE_SECONDS} s in vain for {what}")
            time.sleep(pause)

    def _url_of(self, database: str) -> str:
        return f"{self._server.url.rpartition('/')[0]}/{database}"


def serve(portal: Portal, port: int, *command: str) -> None:
    process = portal.spawn(*command, f"--port={port}")
    health = f"http://{HOST}:{port}/healthz"
    wait_until_ready(process, portal.directory / f"{command[0]}.log", lambda: answers(health))
