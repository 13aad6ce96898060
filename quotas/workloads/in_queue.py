"""Until about when a pod waits."""

from dataclasses import dataclass
from datetime import UTC, datetime

from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Reclaim, Stage
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.planning.mirror import View, mirror_at
from quotas.planner.expected_start import Estimate, expected_start
from quotas.planner.jobs import Job
from quotas.planner.turns import DUE


@dataclass(frozen=True)
class ExpectedStart:
    earliest: datetime
    likely: datetime
    latest: datetime | None


def as_dates(estimate: Estimate | None, not_before: datetime | None = None) -> ExpectedStart | None:
    def date(at: float) -> datetime:
        return max(filter(None, (not_before, datetime.fromtimestamp(round(at), UTC))))

    if not estimate:
        return None
    return ExpectedStart(
        date(estimate.earliest), date(estimate.likely), date(estimate.latest) if estimate.latest else None
    )


def expected_start_of(pod: Workload) -> ExpectedStart | None:
    """None where it cannot be told."""
    ledger = state.read_ledger()
    if pod.state == State.WAITING and pod.reserved_for in DUE and pod.planned_node:
        return ExpectedStart(ledger.now, ledger.now, ledger.now)
    notices = Reclaim.objects.filter(ended_at=None, stage=Stage.EVICTING, claimant=gangs.key_of(pod))
    not_before = max([ledger.now, *notices.values_list("evict_at", flat=True)])
    with mirror_at(ledger, state.snapshot_at(ledger)) as view:
        return as_dates(_estimate(view, pod.uid), not_before)


def _estimate(view: View, uid: str) -> Estimate | None:
    job = view.picture.job_of.get(uid)
    if not job or job not in view.cluster.queue_of:
        return None
    return credible(view, job, expected_start(view.cluster, job, view.now))


def credible(view: View, job: Job, estimate: Estimate | None) -> Estimate | None:
    """A job that had room before and got no node is stopped by something that only the scheduler sees."""
    has_missed = any(row.missed_turns for rows in view.picture.members[job] for row in rows)
    is_clearing = job in view.cluster.reservations and view.cluster.reservations[job].firm
    return None if estimate and estimate.likely <= view.now and has_missed and not is_clearing else estimate
