from pathlib import Path
from threading import Thread

import click
from celery.beat import Scheduler, Service
from django.conf import settings
from django.db import connection

from portal import celery_app, storage
from portal.commands.common import kubeconfig_option
from quotas import lanes
from quotas.services import sync

STOP_SECONDS = 3  # for a mail that is on its way to be recorded as sent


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
    try:
        celery_app.start(["--quiet", "worker", "--pool=solo", *quiet])  # it only hands each task to its lane
    finally:
        lanes.wait(STOP_SECONDS)
