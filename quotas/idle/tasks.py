from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.idle import activity


@shared_task(name="gpuquota.find_idle", base=CoalescedTask)
def find_idle() -> None:
    activity.find_idle()
