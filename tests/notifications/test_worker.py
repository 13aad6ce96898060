"""A slow job delays no other: in lanes, and in the real worker on each broker."""

import os
import threading
from contextlib import ExitStack, nullcontext

import pytest

from quotas import lanes
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, wait_until_ready
from quotas.sandbox.stores import redis
from tests.notifications import servers

FILL = """
from portal import celery_app, storage
from quotas.models import User
from quotas.rules.access import Viewer
from quotas.services import destinations
from quotas.services.notifications import notify
storage.prepare()
User.objects.create(username="admin@example.org", role="admin")
destinations.create(Viewer("admin", "page", is_admin=True), "hook", "json://{hook}/")
notify("sync", "1", "", "Subject", "Body")
for task in ("find_idle", "notify"):
    celery_app.send_task(f"gpuquota.{{task}}")
"""


@pytest.mark.parametrize("broker", ["embedded", "redis"])
def test_a_hanging_mail_server_and_prometheus_hold_up_nothing(tmp_path, hook, broker):
    with ExitStack() as stack:
        mail, prometheus = (stack.enter_context(servers.silent_server()) for _ in range(2))
        env = {
            "GPUQUOTA_BROKER_URL": stack.enter_context(redis(tmp_path) if broker == "redis" else nullcontext("")),
            "GPUQUOTA_SMTP_URL": f"smtp://{HOST}:{mail.getsockname()[1]}",
            "GPUQUOTA_MAIL_FROM": "gpus@example.org",
            "GPUQUOTA_PROMETHEUS_URL": f"http://{HOST}:{prometheus.getsockname()[1]}",
        }
        (tmp_path / "kubeconfig").touch()
        portal = Portal(tmp_path, tmp_path / "kubeconfig", env)
        stack.callback(portal.kill)
        portal.output("django", "shell", "-c", FILL.format(hook=hook.host))
        worker = portal.spawn("worker")
        held = [stack.enter_context(server.accept()[0]) for server in (prometheus, mail)]
        wait_until_ready(worker, tmp_path / "worker.log", lambda: hook.calls)
        for connection in held:  # the worker has given up on neither
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):
                list(iter(lambda connection=connection: connection.recv(4096), b""))
            connection.close()
        worker.terminate()
        assert worker.wait(30) == 0


def test_a_lane_builds_no_backlog_and_outlives_a_failure(caplog):
    release, done = threading.Event(), []
    lanes.submit("slow", release.wait, 60)
    lanes.submit("slow", int, "not a number")
    for number in (1, 2, 1, 1):
        lanes.submit("slow", done.append, number)
    lanes.submit("other", release.set)
    assert lanes.wait(30)
    assert done == [1, 2]
    assert "lane 'slow' failed" in caplog.text


def test_a_child_gets_its_number_and_its_failure_is_raised(monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "portal.settings")
    with pytest.raises(ChildProcessError, match="status 7"):
        lanes.in_child(os._exit, 7)
