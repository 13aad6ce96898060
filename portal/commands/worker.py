from pathlib import Path
from threading import Thread

import click
from celery.beat import Scheduler, Service
from django.conf import settings
from django.db import connection

from portal import celery_app, storage
from portal.commands.common import kubeconfig_option
from quotas.services import sync


@click.command()
@kubeconfig_option
@click.option("--beat", is_flag=True, help="Also queue the periodic tasks. Give this to one worker.")
def command(kubeconfig: Path | None, beat: bool) -> None:
    """Run only the Celery worker that writes ConfigMaps and taints."""
    storage.prepare()
    settings.KUBECONFIG = str(kubeconfig or "")
    sync.set_paused(False)
    sync.request_sync()
    connection.close()
    if beat:
        # Celery's own --beat forks a process that can be orphaned, and keeps a file that no missed pass needs.
        Thread(target=Service(celery_app, max_interval=1, scheduler_cls=Scheduler).start, daemon=True).start()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=warning"]
    celery_app.start(["--quiet", "worker", "--pool=solo", *quiet])
