from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.pruning import passes


@shared_task(name="gpuquota.prune", base=CoalescedTask)
def prune() -> None:
    passes.prune()
