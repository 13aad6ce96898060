from celery import shared_task

from quotas.common.coalescing import CoalescedTask
from quotas.replay import runs
from quotas.replay.services import SIMULATE_TASK


@shared_task(name=SIMULATE_TASK, base=CoalescedTask)
def simulate() -> None:
    runs.run_queued()
