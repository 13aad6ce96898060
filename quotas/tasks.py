from celery import shared_task

from quotas.cluster import daemon_sets, prometheus, pruning
from quotas.cluster.sync import sync_cluster
from quotas.services import billing
from quotas.services.sync import SYNC_TASK


@shared_task(name=SYNC_TASK)
def sync(periodic: bool = False) -> None:
    sync_cluster(even_if_unchanged=periodic)


@shared_task(name="gpuquota.read_daemon_sets")
def read_daemon_sets() -> None:
    daemon_sets.read_daemon_sets()


@shared_task(name="gpuquota.read_load")
def read_load() -> None:
    prometheus.read_due_metrics()


@shared_task(name="gpuquota.tend_bills")
def tend_bills() -> None:
    billing.tend()


@shared_task(name="gpuquota.prune")
def prune() -> None:
    pruning.prune()
