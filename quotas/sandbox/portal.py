"""The portal as subprocesses, with a data directory of its own."""

import os
import shlex
import signal
import ssl
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import yaml

from quotas.common import children
from quotas.kube.client import Json
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.processes import HOST, answers, free_port, require_running, spawn_logged, wait_until_ready

COMMAND = (sys.executable, "-P", "-m", "portal")
SETTING_PREFIXES = ("GPUQUOTA_", "DJANGO_", "CELERY_")


class Portal:
    """Inherits none of the caller's settings: pass them in `env`. As a context manager it runs `gpuquota up`.

    With `webhooks`, a list of their options that may be empty, it serves and registers those too.
    """

    def __init__(
        self,
        directory: Path,
        kubeconfig: Path,
        env: Mapping[str, str] | None = None,
        port: int | None = None,
        extender_port: int | None = None,
        webhooks: Sequence[str] | None = None,
    ) -> None:
        self.directory = directory.absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.kubeconfig = kubeconfig
        self.port = port or free_port()
        self.extender_port = extender_port or free_port()
        self.webhook_port = free_port()
        self._webhooks = [] if webhooks is None else [f"--webhook-port={self.webhook_port}", *webhooks]
        self.url = f"http://{HOST}:{self.port}"
        self.extender_url = f"http://{HOST}:{self.extender_port}"
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)},
            "GPUQUOTA_DATA_DIR": str(self.directory / "data"),
            "GPUQUOTA_KUBECONFIG": str(kubeconfig),
            **(env or {}),
        }
        self.log = self.directory / "portal.log"
        self._processes: dict[subprocess.Popen[bytes], Path] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, *args: str | Path, input: str | None = None) -> subprocess.CompletedProcess[str]:
        """Run a `gpuquota` command to its end, whatever its exit status."""
        return subprocess.run([*COMMAND, *args], input=input or "", env=self.env, capture_output=True, text=True)

    def output(self, *args: str | Path, input: str | None = None) -> str:
        """What a command that must succeed prints."""
        result = self.run(*args, input=input)
        if result.returncode:
            raise SandboxError(f"gpuquota {args[0]} exited with status {result.returncode}:\n{result.stderr}")
        return result.stdout

    def apply(self, policy: Json | str, *options: str) -> str:
        """Apply a policy document. A dictionary may leave out `apiVersion` and `kind`."""
        if not isinstance(policy, str):
            policy = yaml.safe_dump({"apiVersion": "gpuquota.io/v1", "kind": "Policy", **policy})
        path = self.directory / "policy.yaml"
        path.write_text(policy)
        return self.output("apply", "-f", path, *options)

    def scheduler_config(self, *options: str) -> str:
        return self.output("scheduler-config", "--url", f"{self.extender_url}/scheduler", *options)

    def write_launcher(self) -> Path:
        """A script that runs `gpuquota` on this portal, whatever settings the shell that calls it has."""
        settings = [f"{name}={value}" for name, value in self.env.items() if name.startswith(SETTING_PREFIXES)]
        path = self.directory / "gpuquota"
        path.write_text(f'#!/bin/sh\nexec env -i LANG=C.UTF-8 {shlex.join([*settings, *COMMAND])} "$@"\n')
        path.chmod(0o700)
        return path

    def complaints(self) -> list[str]:
        """The warnings and errors in the log of `up`, which restarts a process that crashes."""
        lines = self.log.read_text(errors="replace").splitlines()
        return [line for line in lines if any(level in line for level in ("WARNING", "ERROR", "CRITICAL"))]

    def spawn(self, *args: str | Path) -> subprocess.Popen[bytes]:
        """Start a long-running command, logging to COMMAND.log. `stop` and `kill` end it too."""
        return self._spawn(args, self.directory / f"{args[0]}.log")

    def start(self) -> None:
        """Run `gpuquota up`, and wait until both ports are ready."""
        ports = [f"--port={self.port}", f"--extender-port={self.extender_port}"]
        process = self._spawn(("up", "--kubeconfig", self.kubeconfig, *ports, *self._webhooks), self.log)
        routes = [f"{self.extender_url}/readyz", f"{self.url}/readyz"]
        try:
            wait_until_ready(process, self.log, lambda: all(map(answers, routes)))
            if self._webhooks:
                tls = ssl.create_default_context(cafile=Path(self.env["GPUQUOTA_DATA_DIR"], "webhooks", "tls.crt"))
                wait_until_ready(process, self.log, lambda: answers(f"https://{HOST}:{self.webhook_port}/readyz", tls))
        except BaseException:
            self.stop()
            raise

    def require_running(self) -> None:
        for process, log in self._processes.items():
            require_running(process, log)

    def stop(self) -> None:
        children.stop(self._processes)
        self.kill()

    def kill(self) -> None:
        """SIGKILL every process with its descendants, as a power cut would. `start` works again afterwards."""
        for process in self._processes:
            with suppress(ProcessLookupError, PermissionError):  # an empty group; macOS reports the latter
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._processes.clear()

    def _spawn(self, args: tuple[str | Path, ...], log: Path) -> subprocess.Popen[bytes]:
        process = spawn_logged([*COMMAND, *args], log, env=self.env)
        self._processes[process] = log
        return process
