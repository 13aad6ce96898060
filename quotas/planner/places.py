"""Where each waiting job stands: among its tree of teams if it waits for quota, or else among its rivals for nodes."""

from typing import NamedTuple

from quotas.planner.cluster import Cluster, Queue, Tree
from quotas.planner.jobs import Job
from quotas.planner.plan import reason
from quotas.planner.queueing import in_order
from quotas.planner.refusals import Code
from quotas.planner.snapshot import NodeClass

Line = Tree | frozenset[NodeClass]


class Position(NamedTuple):
    place: int | None  # from 1. None for a job that is in no queue, as when no node could take it
    length: int


class Places:
    def __init__(self, cluster: Cluster, now: float) -> None:
        reasons = {queue: reason(cluster, queue) for tree in cluster.trees.values() for queue in tree.queues}
        barred = [queue for queue, why in reasons.items() if why and why.team and not queue.prospects.ways]
        self._cluster = cluster
        self._order = [*in_order(cluster, now), *(job for queue in barred for job in queue.jobs)]
        self._lacking_room = {queue for queue, why in reasons.items() if why and why.code == Code.NO_ROOM}
        self._lines: dict[Line, dict[Job, int]] = {}

    def of(self, job: Job) -> Position:
        queue = self._cluster.queue_of.get(job)
        line = (
            queue.prospects.reach if queue in self._lacking_room and queue else self._cluster.team(job.spec.team).tree
        )
        if line not in self._lines:
            jobs = (other for other in self._order if self._stands_in(line, self._cluster.queue_of[other]))
            self._lines[line] = {other: place for place, other in enumerate(jobs, start=1)}
        return Position(self._lines[line].get(job), len(self._lines[line]))

    def _stands_in(self, line: Line, queue: Queue) -> bool:
        if isinstance(line, Tree):
            return queue.team.tree is line
        return queue in self._lacking_room and not line.isdisjoint(queue.prospects.reach)
