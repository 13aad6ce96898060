"""A Job's `activeDeadlineSeconds`, which is also the longest that any of its pods runs."""

from collections.abc import Iterable
from typing import NamedTuple

from quotas.ledger.cached_sql import any_exists
from quotas.ledger.models.workloads import JOB_UNREAD, Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.demand import Owner

_UNREAD = Workload.objects.filter(JOB_UNREAD)
_NO_CONTROLLER = Owner("", "", "", "")  # in a row from a release that kept none

any_unread = any_exists(_UNREAD)


class Job(NamedTuple):
    namespace: str
    controller: Owner


def unread(most_pods: int) -> list[Job]:
    """The newest first, since a limit matters most to a pod that waits."""
    rows = _UNREAD.order_by("-id").values_list("namespace", "controller")[:most_pods]
    return list(dict.fromkeys(_job(*row) for row in rows))


def record(txn: LedgerTransaction, deadlines: Iterable[tuple[Job, int | None]]) -> None:
    if not (seconds := dict(deadlines)):
        return
    names = {job.controller.name for job in seconds}
    rows = _UNREAD.filter(namespace__in={job.namespace for job in seconds})
    facts = (rows if "" in names else rows.filter(owner_name__in=names)).values_list("uid", "namespace", "controller")
    for pod in txn.by_uid(uid for uid, namespace, owner in facts if _job(namespace, owner) in seconds):
        limits = (pod.max_run_seconds, seconds[_job(pod.namespace, pod.controller)])
        pod.job_read, pod.max_run_seconds = True, min(filter(None, limits), default=None)
        txn.put(pod)


def _job(namespace: str, controller: list[str]) -> Job:
    return Job(namespace, Owner(*controller) if controller else _NO_CONTROLLER)
