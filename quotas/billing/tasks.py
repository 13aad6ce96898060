from celery import shared_task

from quotas.billing import services as billing
from quotas.common.coalescing import CoalescedTask


@shared_task(name="gpuquota.tend_bills", base=CoalescedTask)
def tend_bills() -> None:
    billing.tend()
