"""A slow task delays no other, in the real worker on each broker."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, nullcontext

import pytest

from portal.celery import app as celery_app
from quotas.common import children
from quotas.common.coalescing import CoalescedTask
from quotas.kube.tasks import sync
from quotas.notifications import delivery, tasks
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, wait_until_ready
from quotas.sandbox.stores import redis
from tests.notifications import servers

FILL = """
from portal import storage
from portal.celery import app as celery_app
from portal.commands.worker import pool_size
from quotas.models import User
from quotas.access.rules import Viewer
from quotas.notifications import services as destinations
from quotas.notifications.outbox import notify
storage.prepare()
User.objects.create(username="admin@example.org", role="admin")
destinations.create(Viewer("admin", "page", is_admin=True), "hook", "json://{hook}/")
notify("sync", "1", "", "Subject", "Body")
# More than the pool has threads, on the queue that an earlier release uses for every task.
for task in ["find_idle"] * 2 * pool_size() + ["notify"]:
    celery_app.send_task(f"gpuquota.{{task}}", queue="celery")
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
        worker.terminate()
        assert worker.wait(30) == 0


def test_a_slow_task_builds_no_backlog_and_outlives_a_failure():
    started, release, done = threading.Event(), threading.Event(), []

    class Slow(CoalescedTask):
        name = "slow"

        def run(self, number):
            if not started.is_set():
                started.set()
                release.wait(60)
                raise ValueError
            done.append(number)

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(Slow(), 1)
        assert started.wait(30)
        finished = as_completed([pool.submit(Slow(), number) for number in (1, 2, 1, 1)], timeout=30)
        for _ in range(3):
            next(finished).result()
        assert done == [2]
        release.set()
    assert done == [2, 1]
    assert isinstance(first.exception(), ValueError)


def test_a_fault_at_one_destination_spares_the_rest_of_its_shard(monkeypatch, caplog):
    tried = []

    def fail(channel):
        tried.append(channel)
        raise ValueError

    monkeypatch.setattr(delivery, "_due_channels", lambda: {None, 1, 2, 8, 9})
    monkeypatch.setattr(delivery, "send_due", fail)
    assert delivery.due_shards() == {0, 1, 2, 8}
    tasks.deliver(1)
    assert sorted(tried) == [1, 9]
    assert "Could not send to destination 9" in caplog.text


def test_every_task_is_coalesced_and_sync_has_the_default_queue_to_itself():
    ours = {name: task for name, task in celery_app.tasks.items() if name.startswith("gpuquota.")}
    assert all(isinstance(task, CoalescedTask) for task in ours.values())
    queues = {name: celery_app.amqp.router.route({}, name)["queue"].name for name in ours}
    assert set(queues.values()) == set(celery_app.conf.task_queues)
    assert [name for name, queue in queues.items() if queue == "celery"] == [sync.name]
    # The size of the pool counts on this.
    assert ours.keys() - {entry["task"] for entry in celery_app.conf.beat_schedule.values()} == {tasks.deliver.name}


def test_a_child_gets_its_number_and_its_failure_is_raised():
    with pytest.raises(ChildProcessError, match="status 7"):
        children.call(os._exit, 7, {"DJANGO_SETTINGS_MODULE": "portal.settings"})
