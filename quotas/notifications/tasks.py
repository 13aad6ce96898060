from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.notifications import delivery, reminders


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
