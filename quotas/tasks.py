"""Celery's tasks. The settings give each its queue and its period."""

from celery import shared_task

from quotas.cluster import daemon_sets
from quotas.cluster.sync import sync_cluster
from quotas.common.coalescing import CoalescedTask
from quotas.ledger.sync import SYNC_TASK
from quotas.services import billing, delivery, reminders


@shared_task(name=SYNC_TASK, base=CoalescedTask)
def sync(periodic: bool = False) -> None:
    sync_cluster(even_if_unchanged=periodic)


@shared_task(name="gpuquota.read_daemon_sets", base=CoalescedTask)
def read_daemon_sets() -> None:
    daemon_sets.read_daemon_sets()


@shared_task(name="gpuquota.tend_bills", base=CoalescedTask)
def tend_bills() -> None:
    billing.tend()


@shared_task(name="gpuquota.notify", base=CoalescedTask)
def notify() -> None:
    reminders.raise_due()
    delivery.route()
    delivery.give_up_on_old()
    for shard in delivery.due_shards():
        deliver.apply_async((shard,), retry=False)


@shared_task(name="gpuquota.deliver", base=CoalescedTask)
def deliver(shard: int) -> None:
    delivery.send_shard(shard)
