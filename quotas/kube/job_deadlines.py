"""Reading the deadlines of the Jobs that own GPU pods, beside the watcher's loop."""

import logging
from concurrent.futures import Executor
from functools import lru_cache, partial
from urllib.parse import quote

from quotas.kube.calls import RunningCalls
from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats.wishes import shortest_run
from quotas.ledger import job_deadlines
from quotas.ledger.job_deadlines import Job

log = logging.getLogger(__name__)

CALLS_AT_ONCE = 20  # they share their threads with the calls that start pods
PODS_PER_ROUND = 200
REMEMBERED = 10_000  # Jobs, for their later pods


class JobDeadlines:
    def __init__(self, cluster: Cluster, threads: Executor) -> None:
        read = lru_cache(REMEMBERED)(partial(read_deadline, cluster))
        self._calls: RunningCalls[Job, int | None] = RunningCalls(threads, read, _key)

    def start(self) -> bool:
        """Is any Job still to be read?"""
        if not job_deadlines.any_unread():
            return False
        busy = self._calls.busy.uids
        if (room := CALLS_AT_ONCE - len(busy)) > 0:
            self._calls.start([job for job in job_deadlines.unread(PODS_PER_ROUND) if _key(job)[1] not in busy][:room])
        return True

    def collect(self) -> list[tuple[Job, int | None]]:
        return self._calls.collect()


def read_deadline(cluster: Cluster, job: Job) -> int | None:
    """A Job that is gone or may not be read sets no limit. A failure that may pass raises."""
    owner = job.controller
    # Volcano has a kind Job too, and a pod's author can put anything into a reference.
    if owner.api_version != "batch/v1" or not owner.name.strip("."):
        return None
    try:
        found = cluster.get(f"/apis/batch/v1/namespaces/{job.namespace}/jobs/{quote(owner.name, safe='')}")
    except ClusterError as error:
        if error.status not in (400, 403, 404):
            raise
        log.info("The deadline of a Job in %s is not known: %s", job.namespace, error)
        return None
    return shortest_run(found["spec"].get("activeDeadlineSeconds")) if found["metadata"]["uid"] == owner.uid else None


def _key(job: Job) -> tuple[str, str]:
    return job.namespace, repr(job.controller)
