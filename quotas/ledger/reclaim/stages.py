"""Carrying out a reclaim: the nodes and the quota are set aside first, then the borrowers go."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db.models import Q

from quotas.ledger import gangs
from quotas.ledger.cached_sql import any_exists
from quotas.ledger.models.reclaim import Eviction, Reclaim, Stage
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.reclaim import preemptors, reserved_nodes
from quotas.ledger.reclaim.preemptors import Preemptor
from quotas.ledger.reclaim.recheck import Recheck, lacks_quota, total
from quotas.ledger.transactions import LedgerTransaction
from quotas.ledger.upkeep import PodRef
from quotas.notifications import outbox
from quotas.planner.amounts import show
from quotas.planner.queueing import Purpose
from quotas.planner.reclaim import Plan, Tenant

SETTLING = timedelta(seconds=0.5)  # for pods that passed the filter before the node was kept, to be seen bound
PATIENCE = timedelta(seconds=60)  # for each step: an eviction that is refused, a victim to stop, the preemptor to bind
RETRY_AFTER = timedelta(seconds=5)

_SET_ASIDE = (Purpose.RECLAIM, Purpose.PROMISED)

has_open = any_exists(Reclaim.objects.filter(ended_at=None))


class Telling(NamedTuple):
    pod: PodRef
    text: str


@dataclass
class Calls:
    """What the cluster must be told once the transaction has committed."""

    warn: list[Telling] = field(default_factory=list)
    evict: list[Telling] = field(default_factory=list)
    wake: list[PodRef] = field(default_factory=list)


def begin(
    txn: LedgerTransaction, preemptor: Preemptor, plan: Plan, leaving: Mapping[str, Tenant], calls: Calls
) -> bool:
    """The plan was made without the lock. False if it is no longer needed or no longer enough."""
    policy_index, first = txn.snapshot.policy_index, preemptor.pods[0]
    observed = policy_index.observes(preemptor.team)
    pods = {pod.uid: pod for pod in txn.by_uid(pod.uid for pod in preemptor.pods)}
    present = {uid: (pod.state, pod.reserved_for) for uid, pod in pods.items()}
    if any(present.get(old.uid) != (old.state, old.reserved_for) for old in preemptor.pods):
        return False
    going = txn.by_uid([*leaving, *(victim.uid for victim in plan.victims)])
    running = {pod.uid for pod in going if pod.state == State.RUNNING}
    if any(victim.uid not in running for victim in plan.victims):
        return False
    leaving = {uid: tenant for uid, tenant in leaving.items() if uid in running}
    nodes, root = {place.node for place in plan.places}, policy_index.chain(preemptor.team)[-1]
    if not observed and _lacks_quota(txn, preemptor, plan, [*plan.victims, *leaving.values()]):
        return False
    counts_on_quota = _lacks_quota(txn, preemptor, plan, plan.victims)
    awaited = [
        uid
        for uid, tenant in leaving.items()
        if tenant.node in nodes or (counts_on_quota and policy_index.chain(tenant.team)[-1] == root)
    ]
    if not plan.victims and (observed or not (awaited or nodes & txn.ledger.kept_nodes.keys())):
        return False  # it fits by all that we know, so something else holds it back
    victims = txn.by_uid(victim.uid for victim in plan.victims)
    in_gangs = filter(gangs.is_bound_to_others, victims)
    for gang in gangs.members(txn, {(pod.namespace, pod.gang) for pod in in_gangs}).values():
        victims += [member for member in gang if member.state != State.RUNNING]
    places = {need.uid: [node, demand] for need, node, demand in plan.places}
    _record(txn, first, victims, calls, places=places, awaited=awaited, observed=observed)
    for need, _, demand in () if observed else plan.places:
        pod = pods[need.uid]
        if pod.state == State.WAITING:
            txn.reserve(pod, Purpose.RECLAIM, demand)
        pod.awaits_gang, pod.gang_options, pod.gang_started_at = False, [], None
        txn.put(pod)
    _keep_nodes(txn, calls)
    return True


def evict_partly_bound(txn: LedgerTransaction, gang: Sequence[Workload], calls: Calls) -> None:
    policy_index = txn.snapshot.policy_index
    if (
        not policy_index.policy.settings.reclaim
        or policy_index.observes(gang[0].team)
        or any(pod.protected for pod in gang)
    ):
        return
    lately = Q(ended_at=None) | Q(stage=Stage.CANCELLED, ended_at__gt=txn.now - preemptors.SECOND_TRY_AFTER)
    if not Reclaim.objects.filter(lately, claimant=preemptors.key_of(gang[0])).exists():
        _record(txn, gang[0], gang, calls, places={}, awaited=[], observed=False)


def advance(txn: LedgerTransaction, calls: Calls) -> None:
    progress = _Progress(txn, calls)
    for reclaim in progress.reclaims:
        progress.step(reclaim)
    _keep_nodes(txn, calls)


def note_evictions(txn: LedgerTransaction, errors: Mapping[str, str]) -> None:
    """For each pod that `advance` gave, why it was not evicted, or nothing."""
    rows = Eviction.objects.filter(uid__in=list(errors), reclaim__ended_at=None).exclude(evicted_at=None)
    evicted = []
    for row in rows.select_related("reclaim"):
        row.error, row.evicted_at = errors[row.uid], None if errors[row.uid] else row.evicted_at
        row.save(update_fields=["error", "evicted_at"])
        evicted += [] if row.error else [row]
    Reclaim.objects.filter(id__in={row.reclaim_id for row in evicted}).update(moved_at=txn.now)
    _notify(evicted, "evicted")


class _Progress:
    def __init__(self, txn: LedgerTransaction, calls: Calls) -> None:
        self._txn, self._calls, self._policy_index = txn, calls, txn.snapshot.policy_index
        self.reclaims = list(Reclaim.objects.filter(ended_at=None).prefetch_related("evictions").order_by("id"))
        real = [reclaim for reclaim in self.reclaims if reclaim.stage != Stage.OBSERVED]
        evicted = Eviction.objects.filter(uid__in={uid for r in real for uid in r.awaited}).exclude(evicted_at=None)
        self._doomed = {row.uid: row for rows in (evicted, *(r.evictions.all() for r in real)) for row in rows}
        uids = {*self._doomed, *(uid for reclaim in self.reclaims for uid in (*reclaim.places, *reclaim.awaited))}
        self._pods = {pod.uid: pod for pod in txn.by_uid(uids)}
        self._recheck = Recheck(txn, real, self._doomed, self._pods)
        lately = Eviction.objects.filter(evicted_at__gt=txn.now - timedelta(minutes=1)).count()
        self._allowance = self._policy_index.policy.settings.evictions_per_minute - lately

    def step(self, reclaim: Reclaim) -> None:
        pods = [self._pods.get(uid) for uid in reclaim.places]
        mode_changed = self._policy_index.observes(reclaim.team) != (reclaim.stage == Stage.OBSERVED)
        moved = any(pod and pod.team != reclaim.team for pod in pods)
        if pods and all(pod and pod.bound_at for pod in pods):
            self._end(
                reclaim,
                Stage.DONE if self._has_evicted(reclaim) else Stage.CANCELLED,
                "The pod got a node without any eviction.",
            )
        elif not all(pod and (pod.bound_at or pod.state != State.ENDED) for pod in pods):
            self._end(reclaim, Stage.CANCELLED, "The pod that needed the room was deleted.")
        elif not self._policy_index.policy.settings.reclaim or mode_changed or moved:
            self._end(reclaim, Stage.CANCELLED, "The policy changed.")
        elif not pods and not self._has_evicted(reclaim) and not self._is_still_stuck(reclaim):
            self._end(reclaim, Stage.CANCELLED, "The rest of the gang got nodes, or it is protected now.")
        elif reclaim.stage == Stage.EVICTING:
            self._tend_preemptor(reclaim)
            self._evict(reclaim)
        elif reclaim.stage == Stage.CLEARED and self._txn.now > reclaim.moved_at + PATIENCE:
            self._give_up(reclaim, "The scheduler did not bind the pod after room was made for it.")

    def _is_still_stuck(self, reclaim: Reclaim) -> bool:
        gang = [pod for row in reclaim.evictions.all() if (pod := self._live(row.uid))]
        return any(pod.gang_started_at for pod in gang) and not any(pod.protected for pod in gang)

    def _tend_preemptor(self, reclaim: Reclaim) -> None:
        """A hold must outlast the notice. Quota that is there already may be used, which can spare the victims."""
        txn, pods = self._txn, self._unbound(reclaim)
        for pod in pods:
            if pod.held_at and txn.now - pod.held_at > settings.HOLD_TIMEOUTS.normal:
                pod.held_at = pod.renewed_at = txn.now
                txn.put(pod)
        waiting = [pod for pod in pods if pod.reserved_for == Purpose.RECLAIM]
        if waiting and not lacks_quota(txn, waiting, total(pod.reserved for pod in waiting), {}, ()):
            for pod in waiting:
                txn.reserve(pod, Purpose.PROMISED, pod.reserved)
                txn.put(pod)

    def _evict(self, reclaim: Reclaim) -> None:
        now, own = self._txn.now, reclaim.evictions.all()
        live = [pod for uid in (*reclaim.awaited, *(row.uid for row in own)) if (pod := self._live(uid))]
        rows = [self._doomed.get(pod.uid) for pod in live if not pod.deadline]
        pending = [row for row in rows if row and not row.evicted_at]
        due = [row for row in pending if row.reclaim_id == reclaim.id]
        if not live:
            self._clear(reclaim)
        elif not all(rows):
            self._give_up(reclaim, "It counted on evictions for another pod, which were called off.")
        elif not pending:
            moves = [*(pod.deadline for pod in live), *(row.evicted_at for row in rows if row)]
            if now > max([reclaim.moved_at, *filter(None, moves)]) + PATIENCE:
                self._give_up(reclaim, "The pods that were to make room did not stop.")
        elif now > reclaim.moved_at + PATIENCE and (error := next((row.error for row in due if row.error), "")):
            self._give_up(reclaim, error)
        elif now >= reclaim.evict_at:
            self._order(reclaim, due)

    def _order(self, reclaim: Reclaim, due: list[Eviction]) -> None:
        """Counted before the call, so that a crash cannot lift the cap. A gang waits until it can go at once."""
        now, most = self._txn.now, self._policy_index.policy.settings.evictions_per_minute
        if not (rows := [row for row in due if not row.tried_at or now >= row.tried_at + RETRY_AFTER][:most]):
            return
        if len(rows) > self._allowance:
            self._allowance = 0  # or later, smaller ones would pass it for ever
        elif reclaim.places and (cause := self._recheck.obstacle(reclaim, [self._pods[row.uid] for row in due])):
            self._give_up(reclaim, cause)
        else:
            self._allowance -= len(rows)
            for row in rows:
                row.evicted_at = row.tried_at = now
                row.save(update_fields=["evicted_at", "tried_at"])
                self._calls.evict.append(Telling(_ref(row), f"Evicted {_why(reclaim, row)}"))

    def _clear(self, reclaim: Reclaim) -> None:
        if not reclaim.places:
            self._end(reclaim, Stage.DONE)
            return
        reclaim.stage, reclaim.moved_at = Stage.CLEARED, self._txn.now
        reclaim.save(update_fields=["stage", "moved_at"])
        for pod in self._unbound(reclaim):
            if pod.reserved_for in _SET_ASIDE:
                self._txn.reserve(pod, Purpose.PROMISED, pod.reserved)  # afresh, so that it is woken
            pod.gang_started_at = self._txn.now if gangs.is_bound_to_others(pod) else None
            self._txn.put(pod)
            if pod.state == State.HELD or not (pod.refused_by_filter or pod.refused_by_preempt):  # not in the queue
                self._calls.wake.append(_ref(pod))

    def _give_up(self, reclaim: Reclaim, cause: str) -> None:
        failed = reclaim.places and self._has_evicted(reclaim)
        self._end(reclaim, Stage.FAILED if failed else Stage.CANCELLED, cause)

    def _end(self, reclaim: Reclaim, stage: Stage, cause: str = "") -> None:
        if reclaim.stage != Stage.OBSERVED:
            reclaim.stage, reclaim.cause = stage, "" if stage == Stage.DONE else cause
            for row in reclaim.evictions.all():
                if not row.evicted_at:
                    self._doomed.pop(row.uid, None)
            for pod in self._unbound(reclaim):
                self._let_go(pod)
        reclaim.ended_at = self._txn.now
        reclaim.save(update_fields=["stage", "cause", "ended_at"])

    def _let_go(self, pod: Workload) -> None:
        in_gang = gangs.is_bound_to_others(pod)
        if in_gang and pod.reserved_for == Purpose.RECLAIM:
            gangs.send_back(self._txn, pod)
        elif in_gang:  # it has its quota and others may be bound, so the gang's deadline applies
            pod.gang_started_at = pod.gang_started_at or self._txn.now
        elif pod.reserved_for in _SET_ASIDE:
            self._txn.release(pod)
        self._txn.put(pod)

    def _has_evicted(self, reclaim: Reclaim) -> bool:
        return any(row.evicted_at for row in reclaim.evictions.all())

    def _live(self, uid: str) -> Workload | None:
        return pod if (pod := self._pods.get(uid)) and pod.state != State.ENDED else None

    def _unbound(self, reclaim: Reclaim) -> list[Workload]:
        return [pod for uid in reclaim.places if (pod := self._live(uid)) and pod.state != State.RUNNING]


def _lacks_quota(txn: LedgerTransaction, preemptor: Preemptor, plan: Plan, gone: Iterable[Tenant]) -> bool:
    demand = total(place.demand for place in plan.places)
    uncounted = total(place.demand for place in plan.places if not place.need.secured)
    return lacks_quota(txn, preemptor.pods, demand, uncounted, ((tenant.team, tenant.amounts) for tenant in gone))


def _record(
    txn: LedgerTransaction,
    pod: Workload,
    victims: Sequence[Workload],
    calls: Calls,
    *,
    places: Mapping[str, object],
    awaited: list[str],
    observed: bool,
) -> None:
    notice = txn.snapshot.policy_index.policy.settings.notice_seconds
    evict_at = txn.now + max(SETTLING, timedelta(seconds=notice))
    reclaim = Reclaim.objects.create(
        team=pod.team,
        namespace=pod.namespace,
        name=pod.gang if pod.gang and len(places) != 1 else pod.name,
        claimant=preemptors.key_of(pod),
        places=places,
        awaited=awaited,
        stage=Stage.OBSERVED if observed else Stage.EVICTING,
        started_at=txn.now,
        evict_at=evict_at,
        moved_at=evict_at,
    )
    rows = Eviction.objects.bulk_create(
        Eviction(reclaim=reclaim, uid=pod.uid, team=pod.team, namespace=pod.namespace, name=pod.name, size=pod.size)
        for pod in victims
    )
    if notice and not observed:
        when = f"{evict_at:%Y-%m-%d %H:%M:%S} UTC"
        calls.warn += [Telling(_ref(row), f"Will be evicted at {when} {_why(reclaim, row)}") for row in rows]
        _notify(rows, f"to be evicted at {when}")


def _keep_nodes(txn: LedgerTransaction, calls: Calls) -> None:
    plans = Reclaim.objects.filter(ended_at=None).exclude(stage=Stage.OBSERVED).values_list("places", flat=True)
    calls.wake += reserved_nodes.keep_from_all(
        txn, {uid: node for places in plans for uid, (node, _) in places.items()}
    )


def _notify(rows: Iterable[Eviction], fate: str) -> None:
    """One for each reclaim and team, at the notice or else at the eviction."""
    groups: dict[tuple[Reclaim, str], list[Eviction]] = defaultdict(list)
    for row in rows:
        groups[row.reclaim, row.team].append(row)
    for (reclaim, team), pods in groups.items():
        subject = f"{len(pods)} pod{'s' if len(pods) > 1 else ''} of {team or 'no team'} {fate}"
        lines = [f"{pod.namespace}/{pod.name}: {show(pod.size)} GPU(s)" for pod in pods[:20]]
        body = "\n".join([f"The pods below are evicted {_why(reclaim, pods[0])}", "", *lines])
        outbox.notify("reclaim", f"{reclaim.id}:{team}", team, subject, body, path="/lending/")


def _why(reclaim: Reclaim, victim: Eviction) -> str:
    if not reclaim.places:
        return "because only some pods of the gang (pods that must start together) got a node in time."
    owner = f"team {victim.team} uses more than its guarantee" if victim.team else "the namespace has no guarantee"
    return f"to give back borrowed GPUs: {owner}, and another team needs them for its guarantee."


def _ref(pod: Workload | Eviction) -> PodRef:
    return PodRef(pod.uid, pod.namespace, pod.name)
