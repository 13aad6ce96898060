from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.kube import daemon_sets
from quotas.kube.sync import sync_cluster
from quotas.ledger.sync import SYNC_TASK


@shared_task(name=SYNC_TASK, base=CoalescedTask)
def sync(periodic: bool = False) -> None:
    sync_cluster(even_if_unchanged=periodic)


@shared_task(name="gpuquota.read_daemon_sets", base=CoalescedTask)
def read_daemon_sets() -> None:
    daemon_sets.read_daemon_sets()
