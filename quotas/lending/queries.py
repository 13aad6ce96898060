"""Who borrows, what was taken back, and which gangs are stuck."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Exists, Max, Min, OuterRef, Prefetch, Q
from django.db.models.functions import Coalesce
from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.access.services import visible
from quotas.common.paging import Page, paginate
from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Eviction, Reclaim, Stage
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.reclaim.beginning import SECOND_TRY_AFTER
from quotas.ledger.tallies import running_totals
from quotas.planner.amounts import ANY
from quotas.planner.guarantees import Standing
from quotas.workloads.waiting import reclaim_advice

MOST_SHOWN = 20


@dataclass(frozen=True)
class Balance:
    team: str
    guaranteed: int
    borrowed: int
    lent: int  # of its guarantee, not in use by itself


@dataclass(frozen=True)
class StuckGang:
    team: str
    namespace: str
    name: str
    bound: int
    pods: int
    since: datetime
    cause: str


@dataclass(frozen=True)
class ReclaimView:
    """The side of it that the viewer may not see has no names."""

    id: int
    stage: str
    stage_label: str
    cause: str
    started_at: datetime
    evict_at: datetime
    ended_at: datetime | None
    is_stuck_gang: bool
    team: str
    namespace: str
    name: str
    victims: list[Eviction]
    hidden_victims: int


def balances(viewer: Viewer) -> list[Balance]:
    """Of the teams' own running pods, the largest first."""
    policy_index, running = state.current_snapshot().policy_index, running_totals()
    standing, found = Standing(policy_index, running), []
    for team in filter(viewer.sees, policy_index.teams):
        guaranteed, borrowed = policy_index.own_guarantee(team).get(ANY, 0), standing.borrowed(team)
        if guaranteed or borrowed:
            found.append(Balance(team, guaranteed, borrowed, max(0, guaranteed - standing.used(team) + borrowed)))
    return sorted(found, key=lambda row: (-max(row.borrowed, row.lent), row.team))


def stuck_gangs(viewer: Viewer) -> list[StuckGang]:
    """Those that are past their deadline, and either lack pods or are bound only in part."""
    ledger = state.read_ledger()
    settings = state.snapshot_at(ledger).policy_index.policy.settings
    before = ledger.now - timedelta(seconds=settings.gang_seconds)
    waits = Q(gang_started_at__lt=before) | Q(awaits_gang=True, first_seen_at__lt=before)
    late = visible(viewer, Workload.objects.filter(waits))
    if not (keys := set(late.values_list("namespace", "gang").distinct())):
        return []
    rows = gangs.live_members(keys).order_by("namespace", "gang").values_list("team", "namespace", "gang")
    unbound = ~Q(state=State.RUNNING)
    counted = rows.annotate(
        bound=Count("id", ~unbound),
        present=Count("id"),
        size=Max("gang_size", default=0),
        since=Coalesce(Min("gang_started_at"), Min("first_seen_at", filter=unbound)),
        ours=Max("refusal", filter=unbound, default=""),
        theirs=Max("message", filter=Q(unschedulable=True, refused_by_filter=False), default=""),
    )
    found = []
    for team, namespace, name, bound, present, size, since, ours, theirs in counted:
        if (namespace, name) in keys and (0 < bound < size or present < size):
            cause = _cause(present, size, ours, theirs)
            found.append(StuckGang(team, namespace, name, bound, max(size, present), since, cause))
    return found[:MOST_SHOWN]


def _cause(present: int, size: int, our_reason: str, scheduler_message: str) -> str:
    if present < size:
        return (
            f"Only {present} of its {size} GPU pods exist. See the events of the job that creates them: "
            "a ResourceQuota or an admission webhook may be refusing the rest."
        )
    if scheduler_message:
        return f"The scheduler says: {scheduler_message.partition('. preemption:')[0]}"
    return (
        f"The portal says: {our_reason}"
        if our_reason
        else "The rest has quota and nodes, and the scheduler has not bound it."
    )


def list_reclaims(viewer: Viewer, query: QueryDict) -> Page[ReclaimView]:
    """The newest first. One that only waited for pods that were leaving anyway is left out."""
    own = Q(id__in=visible(viewer, Eviction.objects.all()).values("reclaim"))
    if not viewer.sees_all:
        own |= Q(id__in=Eviction.objects.filter(reclaim__in=visible(viewer, Reclaim.objects.all())).values("reclaim"))
    seen = Prefetch("evictions", visible(viewer, Eviction.objects.order_by("id")), to_attr="seen_victims")
    is_seen = Exists(visible(viewer, Reclaim.objects.filter(id=OuterRef("id"))))
    rows = Reclaim.objects.filter(own).annotate(is_seen=is_seen, victims=Count("evictions")).prefetch_related(seen)
    return paginate(query, rows.order_by("-id"), lambda page: [_view(reclaim) for reclaim in page])


def failed_lately(viewer: Viewer, now: datetime) -> set[str]:
    """The preemptors that get no further eviction for a while."""
    rows = Reclaim.objects.filter(stage=Stage.FAILED, ended_at__gt=now - SECOND_TRY_AFTER)
    return set(visible(viewer, rows).values_list("claimant", flat=True))


def eviction_of(pod: Workload) -> Eviction | None:
    """One that has happened, or is to come."""
    stands = Q(evicted_at__isnull=False) | Q(reclaim__stage=Stage.EVICTING)
    return Eviction.objects.filter(stands, uid=pod.uid).select_related("reclaim").order_by("id").last()


def advice_for_held(pod: Workload) -> str:
    """For a pod that got its hold at the gate, and so has no explanation."""
    return reclaim_advice([pod], state.now()).get(gangs.key_of(pod), "") if pod.state == State.HELD else ""


def _view(row: Any) -> ReclaimView:
    team, namespace, name = (row.team, row.namespace, row.name) if row.is_seen else ("", "", "")
    facts = (row.id, row.stage, Stage(row.stage).label, row.cause, row.started_at, row.evict_at, row.ended_at)
    hidden = row.victims - len(row.seen_victims)
    return ReclaimView(*facts, not row.places, team, namespace, name, row.seen_victims, hidden)
