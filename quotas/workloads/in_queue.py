"""What the planner says of waiting pods: where each stands in the queue, what it waits for, and until about when."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Reclaim, Stage
from quotas.ledger.models.workloads import Ledger, State, Workload
from quotas.ledger.planning.mirror import View, mirror_at
from quotas.planner.cluster import Queue, Tree
from quotas.planner.expected_start import expected_start
from quotas.planner.plan import reason
from quotas.planner.queueing import in_order
from quotas.planner.refusals import Code, Refusal
from quotas.planner.snapshot import NodeClass, Snapshot
from quotas.planner.turns import DUE

Line = Tree | frozenset[NodeClass]


@dataclass(frozen=True)
class Position:
    reason: Refusal | None
    place: int | None  # None for a pod that is not in the queue, as when no node could take it
    length: int
    reserved_nodes: int


@dataclass(frozen=True)
class ExpectedStart:
    earliest: datetime
    likely: datetime
    latest: datetime | None


def positions(ledger: Ledger, snapshot: Snapshot, pods: Collection[Workload]) -> dict[str, Position]:
    """A pod that waits for quota is counted among its tree of teams, and one that waits for room among its rivals."""
    with mirror_at(ledger, snapshot) as view:
        cluster, picture = view.cluster, view.picture
        reasons = {queue: reason(cluster, queue) for tree in cluster.trees.values() for queue in tree.queues}
        barred = [queue for queue, why in reasons.items() if why and why.team and not queue.prospects.ways]
        jobs = [*in_order(cluster, view.now), *(job for queue in barred for job in queue.jobs)]
        order = [(cluster.queue_of[job], picture.members[job]) for job in jobs]
        lacking_room = {queue for queue, why in reasons.items() if why and why.code == Code.NO_ROOM}

        def stands_in(line: Line, queue: Queue) -> bool:
            if isinstance(line, Tree):
                return queue.team.tree is line
            return queue in lacking_room and not line.isdisjoint(queue.prospects.reach)

        @cache
        def places(line: Line) -> dict[str, int]:
            rows = (row for queue, members in order if stands_in(line, queue) for alike in members for row in alike)
            return {row.uid: place for place, row in enumerate(rows, start=1)}

        def position(pod: Workload) -> Position:
            if not (job := picture.job_of.get(pod.uid)) or not (queue := cluster.queue_of.get(job)):
                length = len(places(cluster.team(pod.team).tree))
                return Position(None, 1, length + 1, 0) if pod.reserved_for in DUE else Position(None, None, length, 0)
            line = places(queue.prospects.reach if queue in lacking_room else queue.team.tree)
            nodes = {slot.node for slot in cluster.reservations[job].slots} if job in cluster.reservations else set()
            return Position(reasons[queue], line.get(pod.uid), len(line), len(nodes))

        return {pod.uid: position(pod) for pod in pods}


def expected_start_of(pod: Workload) -> ExpectedStart | None:
    """None where it cannot be told."""
    ledger = state.read_ledger()
    if pod.state == State.WAITING and pod.reserved_for in DUE and pod.planned_node:
        return ExpectedStart(ledger.now, ledger.now, ledger.now)
    notices = Reclaim.objects.filter(ended_at=None, stage=Stage.EVICTING, claimant=gangs.key_of(pod))
    not_before = max([ledger.now, *notices.values_list("evict_at", flat=True)])
    with mirror_at(ledger, state.snapshot_at(ledger)) as view:
        times = _estimate(view, pod.uid)
    if not times:
        return None
    earliest, likely, latest = (at and max(not_before, datetime.fromtimestamp(round(at), UTC)) for at in times)
    return ExpectedStart(earliest or not_before, likely or not_before, latest or None)


def _estimate(view: View, uid: str) -> tuple[float, float, float | None] | None:
    job = view.picture.job_of.get(uid)
    return expected_start(view.cluster, job, view.now) if job and job in view.cluster.queue_of else None
