from typing import Any

from celery import Task, shared_task

from quotas import lanes
from quotas.cluster import activity, daemon_sets, prometheus, pruning, simulations
from quotas.cluster.sync import sync_cluster
from quotas.services import billing, delivery, reminders
from quotas.services.simulations import SIMULATE_TASK
from quotas.services.sync import SYNC_TASK

SERVICE_LANES = 8  # each may hold a connection to the database


class InOwnLane(Task):  # type: ignore[type-arg]
    """The worker only hands it over, so a slow task delays nothing but its own next run."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self.request.called_directly:
            self.run(*args, **kwargs)
        else:
            lanes.submit(self.name, self.run, *args, **kwargs)


@shared_task(name=SYNC_TASK, base=InOwnLane)
def sync(periodic: bool = False) -> None:
    sync_cluster(even_if_unchanged=periodic)


@shared_task(name="gpuquota.read_daemon_sets", base=InOwnLane)
def read_daemon_sets() -> None:
    daemon_sets.read_daemon_sets()


@shared_task(name="gpuquota.read_load", base=InOwnLane)
def read_load() -> None:
    prometheus.read_due_metrics()


@shared_task(name="gpuquota.find_idle", base=InOwnLane)
def find_idle() -> None:
    activity.find_idle()


@shared_task(name="gpuquota.tend_bills", base=InOwnLane)
def tend_bills() -> None:
    billing.tend()


@shared_task(name="gpuquota.notify", base=InOwnLane)
def notify() -> None:
    reminders.raise_due()
    delivery.route()
    delivery.give_up_on_old()
    for channel in delivery.due_channels():
        lanes.submit("mail" if channel is None else f"service {channel % SERVICE_LANES}", delivery.send_due, channel)


@shared_task(name=SIMULATE_TASK, base=InOwnLane)
def simulate() -> None:
    simulations.run_queued()


@shared_task(name="gpuquota.prune", base=InOwnLane)
def prune() -> None:
    pruning.prune()
