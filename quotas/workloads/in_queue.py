"""What the planner says of waiting pods: where each stands in the queue, what it waits for, and until about when."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Reclaim, Stage
from quotas.ledger.models.workloads import Ledger, State, Workload
from quotas.ledger.planning.mirror import View, mirror_at
from quotas.planner.cluster import Queue
from quotas.planner.expected_start import expected_start
from quotas.planner.plan import reason
from quotas.planner.queueing import in_order
from quotas.planner.refusals import Code, Refusal
from quotas.planner.snapshot import Snapshot
from quotas.planner.turns import DUE


@dataclass(frozen=True)
class Position:
    reason: Refusal | None
    place: int | None  # None for a pod that could not start even at the head of the queue
    length: int
    reserved_nodes: int


@dataclass(frozen=True)
class ExpectedStart:
    earliest: datetime
    likely: datetime
    latest: datetime | None


def positions(ledger: Ledger, snapshot: Snapshot, uids: Collection[str]) -> dict[str, Position]:
    """A pod that waits for quota is counted among its tree of teams, and one that waits for room among its rivals."""
    with mirror_at(ledger, snapshot) as view:
        cluster, picture = view.cluster, view.picture
        jobs = {uid: job for uid in uids if (job := picture.job_of.get(uid)) and job in cluster.queue_of}
        if not jobs:
            return {}
        reasons = {queue: reason(cluster, queue) for tree in cluster.trees.values() for queue in tree.queues}
        order = [(cluster.queue_of[job], picture.members[job]) for job in in_order(cluster, view.now)]
        lacking_room = {queue for queue, why in reasons.items() if why and why.code == Code.NO_ROOM}

        def are_rivals(one: Queue, other: Queue) -> bool:
            if one not in lacking_room:
                return one.team.tree is other.team.tree
            return other in lacking_room and not one.prospects.reach.isdisjoint(other.prospects.reach)

        lines: dict[object, dict[str, int]] = {}
        found = {}
        for uid, job in jobs.items():
            queue, reservation = cluster.queue_of[job], cluster.reservations.get(job)
            if (key := queue.prospects.reach if queue in lacking_room else queue.team.tree) not in lines:
                rows = (row for other, pods in order if are_rivals(queue, other) for alike in pods for row in alike)
                lines[key] = {row.uid: place for place, row in enumerate(rows, start=1)}
            nodes = {slot.node for slot in reservation.slots} if reservation else set()
            found[uid] = Position(reasons[queue], lines[key].get(uid), len(lines[key]), len(nodes))
        return found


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
