from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.load import prometheus


@shared_task(name="gpuquota.read_load", base=CoalescedTask)
def read_load() -> None:
    prometheus.read_due_metrics()
