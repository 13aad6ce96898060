"""What stops a job even on an empty cluster."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial

from quotas.planner.attempt import refusal_of
from quotas.planner.cluster import Cluster
from quotas.planner.differences import only_namespaces_differ
from quotas.planner.jobs import JobSpec
from quotas.planner.plan import reason
from quotas.planner.refusals import Code, Refusal, main_refusal
from quotas.planner.snapshot import Snapshot

MOST_REMEMBERED = 100


class Alone:
    """Remembers its answers until the policy or the nodes change, since each pod of a gang asks the same."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._answer: Callable[[JobSpec], Refusal | None]
        self._in_use = threading.Lock()

    def obstacle(self, snapshot: Snapshot, spec: JobSpec) -> Refusal | None:
        """None if the job would start, or be shown to an autoscaler. Its namespace is not looked at."""
        with self._in_use:
            if not self._snapshot or not only_namespaces_differ(self._snapshot, snapshot):
                self._answer = lru_cache(MOST_REMEMBERED)(partial(_obstacle, Cluster(snapshot, 0)))
            self._snapshot = snapshot
            return self._answer(spec)


def _obstacle(empty: Cluster, spec: JobSpec) -> Refusal | None:
    queue = empty.queue(spec)
    unshown = [refusal_of(empty, queue, growth.total) for growth in queue.prospects.growth]
    if queue.prospects.is_free or not all(unshown):
        return None
    refusal = reason(empty, queue)
    if refusal and refusal.code == Code.NO_NODES and unshown:  # a node may come, and it would have no quota for it
        return main_refusal(filter(None, unshown))
    return None if refusal and refusal.code == Code.NO_ROOM else refusal
