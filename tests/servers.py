"""Throwaway PostgreSQL and Redis servers on loopback."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from quotas import children
from quotas.sandbox import programs
from quotas.sandbox.processes import HOST, free_port, spawn_logged, wait_until_ready


@contextmanager
def postgres(directory):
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
        server = spawn_logged(command, log, orphan_signal=signal.SIGINT, **options)
        cleanup.callback(server.wait)
        cleanup.callback(server.send_signal, signal.SIGINT)  # on SIGTERM it waits for its clients to leave
        probe = [binaries / "pg_isready", "--host", HOST, "--port", port, "--username=postgres"]
        wait_until_ready(server, log, lambda: _succeeds(probe))
        yield f"postgres://postgres@{HOST}:{port}/postgres"


@contextmanager
def redis(directory):
    directory.mkdir(parents=True, exist_ok=True)
    binaries, log, port = programs.install("valkey-server"), directory / "redis.log", str(free_port())
    command = [binaries / "valkey-server", "--bind", HOST, "--port", port, "--save", "", "--dir", directory]
    server = spawn_logged(command, log)
    try:
        wait_until_ready(server, log, lambda: _succeeds([binaries / "valkey-cli", "-h", HOST, "-p", port, "ping"]))
        yield f"redis://{HOST}:{port}/0"
    finally:
        children.stop([server])


def _succeeds(command):
    return subprocess.run(command, capture_output=True).returncode == 0
