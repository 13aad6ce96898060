"""Who borrows, what was taken back, and which gangs are stuck."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Exists, Max, Min, OuterRef, Prefetch, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.http import Http404, QueryDict

from quotas.access.rules import Viewer
from quotas.access.services import visible
from quotas.common.paging import Page, paginate
from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Eviction, Reclaim, Stage
from quotas.ledger.models.workloads import State, Tally, Workload
from quotas.ledger.reclaim.beginning import SECOND_TRY_AFTER
from quotas.ledger.reclaim.telling import Reason, reason_of, why
from quotas.ledger.totals import TeamTotals, Totals
from quotas.planner.amounts import ANY
from quotas.planner.guarantees import Standing
from quotas.planner.policy_index import UNASSIGNED

MOST_SHOWN = 20


@dataclass(frozen=True)
class Balance:
    team: str
    guaranteed: int
    borrowed: int
    lent: int  # of its guarantee, not in use by itself
    totals: Totals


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
class Victim:
    uid: str
    team: str
    namespace: str
    name: str
    size: int
    node: str  # empty for a member of a gang that had none yet
    evicted_at: datetime | None
    reason: str
    error: str  # why the last try to evict it failed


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
    reason: Reason
    team: str
    namespace: str
    name: str
    uid: str  # if room is made for one pod, and not for a gang
    nodes: list[str]  # on which room is made
    victims: list[Victim]
    hidden_victims: int

    @property
    def is_stuck_gang(self) -> bool:
        return self.reason == Reason.STUCK_GANG


def balances(viewer: Viewer) -> list[Balance]:
    """Of the teams' own pods that are running or starting, the largest first. Pods of no team borrow all they use."""
    policy_index = state.current_snapshot().policy_index
    used = {(tally.team, tally.model): tally.used for tally in Tally.objects.exclude(running=0, held=0)}
    standing, totals, found = Standing(policy_index, used), TeamTotals(policy_index), []
    for team in filter(viewer.sees, [UNASSIGNED, *policy_index.teams]):
        guaranteed, borrowed = policy_index.own_guarantee(team).get(ANY, 0), standing.borrowed(team)
        if guaranteed or borrowed:
            lent = max(0, guaranteed - standing.used(team) + borrowed)
            found.append(Balance(team, guaranteed, borrowed, lent, totals.of_own_pods(team)))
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
    """The newest first."""
    return paginate(query, _reclaims(viewer).order_by("-id"), lambda page: [_view(reclaim) for reclaim in page])


def find_reclaim(viewer: Viewer, number: int) -> ReclaimView:
    if not (row := _reclaims(viewer).filter(id=number).first()):
        raise Http404("There is no such reclaim, or it concerns none of your teams.")
    return _view(row)


def failed_lately(viewer: Viewer, now: datetime) -> set[str]:
    """The preemptors that get no further eviction for a while."""
    rows = Reclaim.objects.filter(stage=Stage.FAILED, ended_at__gt=now - SECOND_TRY_AFTER)
    return set(visible(viewer, rows).values_list("claimant", flat=True))


def eviction_of(pod: Workload) -> Eviction | None:
    """One that has happened, or is to come."""
    stands = Q(evicted_at__isnull=False) | Q(reclaim__stage=Stage.EVICTING)
    return Eviction.objects.filter(stands, uid=pod.uid).select_related("reclaim").order_by("id").last()


def _reclaims(viewer: Viewer) -> QuerySet[Reclaim]:
    """One that only waited for pods that were leaving anyway is left out."""
    own = Q(id__in=visible(viewer, Eviction.objects.all()).values("reclaim"))
    if not viewer.sees_all:
        own |= Q(id__in=Eviction.objects.filter(reclaim__in=visible(viewer, Reclaim.objects.all())).values("reclaim"))
    node = Subquery(Workload.objects.filter(uid=OuterRef("uid"), bound_at__isnull=False).values("node"))
    victims = visible(viewer, Eviction.objects.order_by("id")).annotate(node=node)
    seen = Prefetch("evictions", victims, to_attr="seen_victims")
    is_seen = Exists(visible(viewer, Reclaim.objects.filter(id=OuterRef("id"))))
    return Reclaim.objects.filter(own).annotate(is_seen=is_seen, victims=Count("evictions")).prefetch_related(seen)


def _view(row: Any) -> ReclaimView:
    team, namespace, name, places = (row.team, row.namespace, row.name, row.places) if row.is_seen else ("", "", "", {})
    uid, nodes = next(iter(places)) if len(places) == 1 else "", sorted({node for node, _ in places.values()})
    facts = (row.id, row.stage, Stage(row.stage).label, row.cause, row.started_at, row.evict_at, row.ended_at)
    victims = [
        Victim(it.uid, it.team, it.namespace, it.name, it.size, it.node or "", it.evicted_at, why(row, it), it.error)
        for it in row.seen_victims
    ]
    return ReclaimView(*facts, reason_of(row), team, namespace, name, uid, nodes, victims, row.victims - len(victims))
