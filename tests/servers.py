"""Throwaway PostgreSQL and Redis servers on loopback."""

import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from quotas.sandbox import programs
from quotas.sandbox.processes import HOST, free_port, spawn_logged, wait_until_ready


class Server:
    """Can crash, and come back on the same port with what it had written."""

    def __init__(self, url, command, probe, log, stop_signal, **options):
        self.url, self._command, self._probe, self._log = url, command, probe, log
        self._stop_signal, self._options = stop_signal, options

    def start(self):
        self._process = spawn_logged(self._command, self._log, orphan_signal=self._stop_signal, **self._options)
        wait_until_ready(self._process, self._log, lambda: _succeeds(self._probe))

    def kill(self):
        """With its children, which PostgreSQL puts in sessions of their own."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)  # so that it forks and reaps no more
        os.waitpid(pid, os.WUNTRACED)
        forked = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in forked:
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        # PostgreSQL will not start while one of them still has its shared memory.
        while not all("(zombie)" in Path(f"/proc/{child}/status").read_text() for child in forked):
            time.sleep(0.01)
        self._process.kill()
        self._process.wait()

    @contextmanager
    def running(self):
        self._process = None
        try:
            self.start()
            yield self
        finally:
            if self._process:
                self._process.send_signal(self._stop_signal)
                self._process.wait()


@contextmanager
def postgres(directory):
    with postgres_server(directory) as server:
        yield server.url


@contextmanager
def redis(directory):
    with redis_server(directory) as server:
        yield server.url


@contextmanager
def postgres_server(directory):
    directory.mkdir(parents=True, exist_ok=True)
    binaries, home, identity = programs.install("postgresql=17"), directory, {}
    with ExitStack() as cleanup:
        if os.geteuid() == 0:  # PostgreSQL refuses root, and nobody else may read root's cache or `directory`
            nobody = pwd.getpwnam("nobody")
            home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuquota-postgres-")))
            binaries = programs.clone(binaries, home / "programs")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = {"cwd": home, "env": {"PATH": os.defpath}, **identity}
        data, log, port = home / "postgres", directory / "postgres.log", str(free_port())

        initdb = [binaries / "initdb", data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        assert spawn_logged(initdb, log, **options).wait() == 0, log.read_text()
        settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--fsync=off"]
        command = [binaries / "postgres", "-D", data, *settings]
        probe = [binaries / "pg_isready", "--host", HOST, "--port", port, "--username=postgres"]
        url = f"postgres://postgres@{HOST}:{port}/postgres"
        # On SIGTERM it waits for its clients to leave.
        yield cleanup.enter_context(Server(url, command, probe, log, signal.SIGINT, **options).running())


def redis_server(directory):
    directory.mkdir(parents=True, exist_ok=True)
    binaries, log, port = programs.install("valkey-server"), directory / "redis.log", str(free_port())
    command = [binaries / "valkey-server", "--bind", HOST, "--port", port, "--save", "", "--dir", directory]
    probe = [binaries / "valkey-cli", "-h", HOST, "-p", port, "ping"]
    return Server(f"redis://{HOST}:{port}/0", command, probe, log, signal.SIGTERM).running()


def _succeeds(command):
    return subprocess.run(command, capture_output=True).returncode == 0
