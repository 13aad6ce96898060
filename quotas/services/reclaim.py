"""Carrying out a reclaim: the nodes and the quota are set aside first, then the borrowers go."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q

from quotas.models import Eviction, Reclaim, Workload
from quotas.models.ledger import State
from quotas.models.reclaim import Stage
from quotas.rules.admission import limits_on
from quotas.rules.amounts import ANY, show
from quotas.rules.guarantees import Standing
from quotas.rules.line import Purpose
from quotas.rules.reclaim import Plan, Tenant
from quotas.rules.usage import count
from quotas.services import claimants, gangs, kept_nodes, notifications
from quotas.services.book import Book
from quotas.services.claimants import Claimant
from quotas.services.upkeep import PodRef

SETTLING = timedelta(seconds=0.5)  # for pods that passed the filter before the node was kept, to be seen bound
PATIENCE = timedelta(seconds=60)  # for each step: an eviction that is refused, a victim to stop, the claimant to bind
RETRY_AFTER = timedelta(seconds=5)


class Telling(NamedTuple):
    pod: PodRef
    text: str


@dataclass
class Calls:
    """What the cluster must be told once the transaction has committed."""

    warn: list[Telling] = field(default_factory=list)
    evict: list[Telling] = field(default_factory=list)
    wake: list[PodRef] = field(default_factory=list)


def begin(book: Book, claimant: Claimant, plan: Plan, leaving: Mapping[str, Tenant], calls: Calls) -> bool:
    """The plan was made without the lock. False if it is no longer needed or no longer enough."""
    rulebook, first = book.layout.rulebook, claimant.pods[0]
    observed = rulebook.observes(claimant.team)
    pods = {pod.uid: pod for pod in book.by_uid(pod.uid for pod in claimant.pods)}
    if any((pods[old.uid].state, pods[old.uid].reserved_for) != (old.state, old.reserved_for) for old in claimant.pods):
        return False
    nodes, root = {place.node for place in plan.places}, rulebook.chain(claimant.team)[-1]
    if not observed and _lacks_quota(book, plan, [*plan.victims, *leaving.values()]):
        return False
    counts_on_quota = _lacks_quota(book, plan, plan.victims)
    awaited = [
        uid
        for uid, tenant in leaving.items()
        if tenant.node in nodes or (counts_on_quota and rulebook.chain(tenant.team)[-1] == root)
    ]
    if not plan.victims and (observed or not (awaited or nodes & book.ledger.kept_nodes.keys())):
        return False  # it fits by all that we know, so something else holds it back
    victims = book.by_uid(victim.uid for victim in plan.victims)
    for gang in gangs.members(book, {(pod.namespace, pod.gang) for pod in victims if pod.gang}).values():
        victims += [member for member in gang if member.state != State.RUNNING]
    places = {need.uid: [node, demand] for need, node, demand in plan.places}
    _record(book, first, victims, calls, places=places, awaited=awaited, observed=observed)
    for need, _, demand in () if observed else plan.places:
        pod = pods[need.uid]
        if pod.state == State.WAITING:
            book.reserve(pod, Purpose.RECLAIM, demand)
        pod.awaits_gang, pod.gang_options, pod.gang_started_at = False, [], None
        book.put(pod)
    _keep_nodes(book, calls)
    return True


def evict_partly_bound(book: Book, gang: Sequence[Workload], calls: Calls) -> None:
    rulebook = book.layout.rulebook
    if not rulebook.policy.settings.reclaim or rulebook.observes(gang[0].team) or any(pod.protected for pod in gang):
        return
    lately = Q(ended_at=None) | Q(stage=Stage.CANCELLED, ended_at__gt=book.now - claimants.SECOND_TRY_AFTER)
    if not Reclaim.objects.filter(lately, claimant=claimants.key_of(gang[0])).exists():
        _record(book, gang[0], gang, calls, places={}, awaited=[], observed=False)


def has_open() -> bool:
    return Reclaim.objects.filter(ended_at=None).exists()


def advance(book: Book, calls: Calls) -> None:
    progress = _Progress(book, calls)
    for reclaim in progress.reclaims:
        progress.step(reclaim)
    _keep_nodes(book, calls)


def note_evictions(book: Book, errors: Mapping[str, str]) -> None:
    """For each pod that `advance` gave, why it was not evicted, or nothing."""
    rows = Eviction.objects.filter(uid__in=list(errors), reclaim__ended_at=None).exclude(evicted_at=None)
    evicted = []
    for row in rows.select_related("reclaim"):
        row.error, row.evicted_at = errors[row.uid], None if errors[row.uid] else row.evicted_at
        row.save(update_fields=["error", "evicted_at"])
        evicted += [] if row.error else [row]
    Reclaim.objects.filter(id__in={row.reclaim_id for row in evicted}).update(moved_at=book.now)
    _notify(evicted, "evicted")


class _Progress:
    def __init__(self, book: Book, calls: Calls) -> None:
        self._book, self._calls, self._rulebook = book, calls, book.layout.rulebook
        self.reclaims = list(Reclaim.objects.filter(ended_at=None).prefetch_related("evictions").order_by("id"))
        self._real = [reclaim for reclaim in self.reclaims if reclaim.stage != Stage.OBSERVED]
        self._doomed = {row.uid: row for reclaim in self._real for row in reclaim.evictions.all()}
        uids = {*self._doomed, *(uid for reclaim in self.reclaims for uid in (*reclaim.places, *reclaim.awaited))}
        self._pods = {pod.uid: pod for pod in book.by_uid(uids)}
        lately = Eviction.objects.filter(evicted_at__gt=book.now - timedelta(minutes=1)).count()
        self._allowance = self._rulebook.policy.settings.evictions_per_minute - lately

    def step(self, reclaim: Reclaim) -> None:
        pods = [self._pods.get(uid) for uid in reclaim.places]
        observed = self._rulebook.observes(reclaim.team)
        if pods and all(pod and pod.bound_at for pod in pods):
            self._end(reclaim, Stage.DONE if self._has_evicted(reclaim) else Stage.CANCELLED, "It found room anyway.")
        elif not all(pod and (pod.bound_at or pod.state != State.ENDED) for pod in pods):
            self._end(reclaim, Stage.CANCELLED, "The pod was deleted.")
        elif not self._rulebook.policy.settings.reclaim or observed != (reclaim.stage == Stage.OBSERVED):
            self._end(reclaim, Stage.CANCELLED, "The policy changed.")
        elif reclaim.stage == Stage.EVICTING:
            self._evict(reclaim)
        elif reclaim.stage == Stage.CLEARED and self._book.now > reclaim.moved_at + PATIENCE:
            self._give_up(reclaim, "The scheduler did not bind it to the room that was made.")

    def _evict(self, reclaim: Reclaim) -> None:
        now = self._book.now
        live = {
            uid: pod
            for uid in (*reclaim.awaited, *(row.uid for row in reclaim.evictions.all()))
            if (pod := self._live(uid))
        }
        due = [
            row for row in reclaim.evictions.all() if row.uid in live and not (row.evicted_at or live[row.uid].deadline)
        ]
        if not live:
            self._clear(reclaim)
        elif not due:
            if now > max([reclaim.moved_at, *(pod.deadline for pod in live.values() if pod.deadline)]) + PATIENCE:
                self._give_up(reclaim, "The pods that were to make room did not stop.")
        elif now >= reclaim.evict_at:
            error = next((row.error for row in due if row.error), "") if now > reclaim.moved_at + PATIENCE else ""
            if cause := error or (reclaim.places and self._objection(reclaim, [live[row.uid] for row in due])):
                self._give_up(reclaim, str(cause))
            else:
                self._order([row for row in due if not row.tried_at or now >= row.tried_at + RETRY_AFTER], reclaim)

    def _objection(self, reclaim: Reclaim, victims: list[Workload]) -> str:
        """Much can change during the notice."""
        standing, running = self._staying, [victim for victim in victims if victim.state == State.RUNNING]
        spared = 0
        for victim in running:
            barred = victim.protected or self._rulebook.observes(victim.team) or victim.team == reclaim.team
            spared += barred or not standing.can_spare(victim.team, victim.amounts, reclaim.team)
            standing.add(victim.team, victim.amounts, -1)
        unbound = [Counter(place[1]) for uid, place in reclaim.places.items() if not self._pods[uid].bound_at]
        objection = (
            "The chosen pods no longer borrow."
            if spared
            else "It is no longer within its team's guarantee."
            if not standing.is_within(reclaim.team, sum(unbound, Counter()))
            else "Another pod took the room first."
            if any(self._is_overbooked(node) for node, _ in reclaim.places.values())
            else ""
        )
        for victim in running if objection else ():
            standing.add(victim.team, victim.amounts)
        return objection

    def _is_overbooked(self, node: str) -> bool:
        rows = Workload.objects.filter(node=node, state=State.RUNNING, deadline=None).exclude(
            uid__in=list(self._doomed)
        )
        places = (item for reclaim in self._real if not reclaim.ended_at for item in reclaim.places.items())
        promised = sum(demand[ANY] for uid, (at, demand) in places if at == node and not self._pods[uid].bound_at)
        return bool(sum(rows.values_list("size", flat=True)) + promised > self._book.layout.capacity(node).get(ANY, 0))

    @cached_property
    def _staying(self) -> Standing:
        standing = Standing(self._rulebook, claimants.running_totals())
        evicted = [uid for uid, row in self._doomed.items() if row.evicted_at]
        leaving = Workload.objects.filter(Q(deadline__isnull=False) | Q(uid__in=evicted), state=State.RUNNING)
        for team, amounts in leaving.values_list("team", "amounts"):
            standing.add(team, amounts, -1)
        return standing

    def _order(self, rows: list[Eviction], reclaim: Reclaim) -> None:
        """Counted before the call, so that a crash cannot lift the cap. A gang waits until it can go at once."""
        most = self._rulebook.policy.settings.evictions_per_minute
        for row in rows[:most] if min(len(rows), most) <= self._allowance else ():
            row.evicted_at = row.tried_at = self._book.now
            row.save(update_fields=["evicted_at", "tried_at"])
            self._allowance -= 1
            self._calls.evict.append(Telling(_ref(row), f"Evicted {_why(reclaim, row)}"))

    def _clear(self, reclaim: Reclaim) -> None:
        if not reclaim.places:
            self._end(reclaim, Stage.DONE)
            return
        reclaim.stage, reclaim.moved_at = Stage.CLEARED, self._book.now
        reclaim.save(update_fields=["stage", "moved_at"])
        for pod in self._unbound(reclaim):
            if pod.reserved_for == Purpose.RECLAIM:
                self._book.reserve(pod, Purpose.PROMISED, pod.reserved)
            pod.gang_started_at = self._book.now if pod.gang else None
            self._book.put(pod)
            if pod.state == State.HELD or not (pod.refused_by_filter or pod.refused_by_preempt):  # not in line
                self._calls.wake.append(_ref(pod))

    def _give_up(self, reclaim: Reclaim, cause: str) -> None:
        failed = reclaim.places and self._has_evicted(reclaim)
        self._end(reclaim, Stage.FAILED if failed else Stage.CANCELLED, cause)

    def _end(self, reclaim: Reclaim, stage: Stage, cause: str = "") -> None:
        if reclaim.stage != Stage.OBSERVED:
            reclaim.stage, reclaim.cause = stage, "" if stage == Stage.DONE else cause
            for pod in self._unbound(reclaim):
                if pod.gang and not pod.gang_started_at:
                    gangs.send_back(self._book, pod)
                elif not pod.gang and pod.reserved_for in (Purpose.RECLAIM, Purpose.PROMISED):
                    self._book.release(pod)
                    self._book.put(pod)
        reclaim.ended_at = self._book.now
        reclaim.save(update_fields=["stage", "cause", "ended_at"])

    def _has_evicted(self, reclaim: Reclaim) -> bool:
        return any(row.evicted_at for row in reclaim.evictions.all())

    def _live(self, uid: str) -> Workload | None:
        return pod if (pod := self._pods.get(uid)) and pod.state != State.ENDED else None

    def _unbound(self, reclaim: Reclaim) -> list[Workload]:
        return [pod for uid in reclaim.places if (pod := self._live(uid)) and pod.state != State.RUNNING]


def _lacks_quota(book: Book, plan: Plan, gone: Iterable[Tenant]) -> bool:
    rulebook = book.layout.rulebook
    usage = book.usage(rulebook.chain(plan.team))
    for tenant in gone:
        count(usage.used, rulebook.chain(tenant.team), tenant.amounts, -1)
    for team, kept in Workload.objects.filter(reserved_for=Purpose.KEPT).values_list("team", "reserved"):
        usage.reserve(rulebook.chain(team), kept, -1)
    demand = sum((Counter(place.demand) for place in plan.places if not place.need.secured), Counter())
    return any(usage.taken(row) + demand[row[1]] > limit for row, limit in limits_on(rulebook, plan.team, demand))


def _record(
    book: Book,
    pod: Workload,
    victims: Sequence[Workload],
    calls: Calls,
    *,
    places: Mapping[str, object],
    awaited: list[str],
    observed: bool,
) -> None:
    notice = book.layout.rulebook.policy.settings.notice_seconds
    evict_at = book.now + max(SETTLING, timedelta(seconds=notice))
    reclaim = Reclaim.objects.create(
        team=pod.team,
        namespace=pod.namespace,
        name=pod.gang if pod.gang and len(places) != 1 else pod.name,
        claimant=claimants.key_of(pod),
        places=places,
        awaited=awaited,
        stage=Stage.OBSERVED if observed else Stage.EVICTING,
        started_at=book.now,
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


def _keep_nodes(book: Book, calls: Calls) -> None:
    plans = Reclaim.objects.filter(ended_at=None).exclude(stage=Stage.OBSERVED).values_list("places", flat=True)
    calls.wake += kept_nodes.keep_from_all(book, {uid: node for places in plans for uid, (node, _) in places.items()})


def _notify(rows: Iterable[Eviction], fate: str) -> None:
    """One for each reclaim and team, at the notice or else at the eviction."""
    groups: dict[tuple[Reclaim, str], list[Eviction]] = defaultdict(list)
    for row in rows:
        groups[row.reclaim, row.team].append(row)
    for (reclaim, team), pods in groups.items():
        subject = f"{len(pods)} pod{'s' if len(pods) > 1 else ''} of {team or 'no team'} {fate}"
        lines = [f"{pod.namespace}/{pod.name}: {show(pod.size)} GPU(s)" for pod in pods[:20]]
        body = "\n".join([f"They go {_why(reclaim, pods[0])}", "", *lines])
        notifications.notify("reclaim", f"{reclaim.id}:{team}", team, subject, body, path="/lending/")


def _why(reclaim: Reclaim, victim: Eviction) -> str:
    if not reclaim.places:
        return "because the gang was still only partly bound at its deadline."
    owner = f"team {victim.team} uses more than its guarantee" if victim.team else "the namespace has no guarantee"
    return f"to give back borrowed GPUs: {owner}, and a pod of another team is within its own."


def _ref(pod: Workload | Eviction) -> PodRef:
    return PodRef(pod.uid, pod.namespace, pod.name)
