"""A real `gpuquota web` on loopback, with the cast in a SQLite database of its own."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import requests

from quotas.common import children
from quotas.sandbox.processes import HOST, answers, free_port, spawn_logged, wait_until_ready
from tests.api.calls import ROOT
from tests.commands.conftest import runner

SEED = f"""
import sys
from types import SimpleNamespace
from django.utils import timezone
from quotas.models import DaemonSet
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.cast import Cast
from tests.world import World
Cast(World(SimpleNamespace(now=timezone.now()))).world.add_namespace("spare")
DaemonSet.objects.create(namespace="gpu", name="plugin")
"""


class Served:
    def __init__(self, directory):
        self.run, self.port = runner(directory), free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.token = self.run("token", "create", "--admin", "ada").stdout.strip()

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return requests.get(self.url + ROOT + path, headers=headers, timeout=60).json()


@contextmanager
def serve(directory):
    portal, log = Served(directory), directory / "web.log"
    portal.run("django", "shell", "--verbosity=0", "-c", SEED)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("GPUQUOTA_", "DJANGO_"))}
    command = [sys.executable, "-m", "portal", "web", "--port", str(portal.port)]
    server = spawn_logged(command, log, env=environment | {"GPUQUOTA_DATA_DIR": str(directory / "data")})
    try:
        wait_until_ready(server, log, lambda: answers(f"{portal.url}/healthz"))
        yield portal
    finally:
        children.stop([server])
