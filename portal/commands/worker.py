import os
from pathlib import Path
from threading import Thread, Timer
from typing import Any

import click
from celery.beat import Scheduler, Service
from celery.bootsteps import StartStopStep
from django.conf import settings
from django.db import connection

from portal import storage
from portal.celery import app as celery_app
from portal.commands.common import kubeconfig_option
from quotas.common.coalescing import THREADS_PER_CALL
from quotas.ledger import sync
from quotas.notifications import delivery

STOP_SECONDS = 3  # for a mail that is on its way to be recorded as sent


class StopDeadline(StartStopStep):
    """Celery would wait for every running task, and a replay can take minutes. Any task may safely be cut short."""

    def close(self, parent: Any) -> None:
        deadline = Timer(STOP_SECONDS, os._exit, [parent.exitcode or 0])
        deadline.daemon = True
        deadline.start()


@click.command()
@kubeconfig_option
@click.option("--beat", is_flag=True, help="Also queue the periodic tasks. Give this to one worker.")
def command(kubeconfig: Path | None, beat: bool) -> None:
    """Run only the Celery worker that syncs the cluster, reads Prometheus and sends notifications."""
    storage.prepare()
    settings.KUBECONFIG = str(kubeconfig or "")
    sync.set_paused(False)
    sync.request_sync()
    connection.close()
    if beat:
        # Celery's own --beat forks a process that can be orphaned, and keeps a file that no missed pass needs.
        Thread(target=Service(celery_app, max_interval=1, scheduler_cls=Scheduler).start, daemon=True).start()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=warning"]
    pool = ["--pool=threads", f"--concurrency={pool_size()}"]
    celery_app.steps["worker"].add(StopDeadline)
    celery_app.start(["--quiet", "worker", *pool, *quiet])


def pool_size() -> int:
    """Leaves a thread free even if every task hangs at once. The pool starts a thread only when it needs one."""
    calls = len(settings.CELERY_BEAT_SCHEDULE) + delivery.SHARDS + 1  # and the sync that a change asks for
    return THREADS_PER_CALL * calls + 1
