"""Gangs in the ledger. One member stands in the queue for all, and shares out what is reserved for it.

Every change to a member settles its gang. So the database counts the members, and only those that change are loaded.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakKeyDictionary

from django.db.models import Count, Max, Min, Q, QuerySet

from quotas.ledger import state
from quotas.ledger.cached_sql import cached_query
from quotas.ledger.models.workloads import State, Workload, WorkloadQuerySet
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import gangs, gate
from quotas.planner.admission import Verdict, check_quota
from quotas.planner.amounts import Amounts
from quotas.planner.demand import Requests
from quotas.planner.queueing import Purpose
from quotas.planner.refusals import Code, Refusal, main_refusal
from quotas.planner.selectors import NodeTerms
from quotas.planner.snapshot import Snapshot
from quotas.planner.usage import Usage
from quotas.policy.spec import Settings

Key = tuple[str, str]
"""A namespace and a gang in it."""

Shape = tuple[Requests, NodeTerms, int, int]
"""What some members ask for and where, how many they are, and the ID of the first."""

NEARLY_WHOLE = 8  # members lacking. A launcher or the like may come late, and lower the size by so many.

_WAITS, _REFUSED = Q(awaits_gang=True), Q(refused_by_filter=True) | Q(refused_by_preempt=True)
_LIVE = Workload.objects.live().exclude(gang="").filter(deadline=None).order_by("created_at", "id")
_AWAITING = Workload.objects.filter(_WAITS).values_list("namespace", "gang").distinct()
_AWAITED, _OF_UNKNOWN_SIZE = cached_query(_AWAITING.all), cached_query(lambda: _AWAITING.filter(gang_size=None))


def _waiting(namespace: str, gang: str) -> WorkloadQuerySet:
    return _LIVE.filter(_WAITS, namespace=namespace, gang=gang)


def _headcount(namespace: str, gang: str) -> QuerySet[Workload, tuple[str, int, int, int, int | None]]:
    sizes = {"sized": Count("gang_size", filter=_WAITS), "largest": Max("gang_size", filter=_WAITS)}
    rows = _LIVE.filter(namespace=namespace, gang=gang).order_by().values_list("gang")
    return rows.annotate(present=Count("*"), waiting=Count("id", filter=_WAITS), **sizes)


def _by_shape(rows: WorkloadQuerySet) -> list[Shape]:
    alike = rows.values_list("requests", "node_terms").annotate(pods=Count("*"), first=Min("id"))
    return list(alike.order_by("first"))


def _to_update(has_old_reason: Q, namespace: str, gang: str, lead: str) -> QuerySet[Workload, tuple[str]]:
    has_place = ~Q(gang_options=[]) | ~Q(reserved_for="")
    return _waiting(namespace, gang).filter(Q(uid=lead) | has_place | has_old_reason).order_by().values_list("uid")


_ELDEST = cached_query(lambda *key: _waiting(*key).values_list("team", "protected")[:1])
_LEAD = cached_query(lambda *key: _waiting(*key).filter(_REFUSED).values_list("uid")[:1])
_HEADCOUNT = cached_query(_headcount)
_TO_UPDATE = cached_query(lambda text, *where: _to_update(~Q(refusal=text), *where))
# While a newcomer's size is read, the others keep their reason. It would change twice for each newcomer.
_TO_UPDATE_UNTIL_READ = cached_query(
    lambda text, *where: _to_update(~Q(refusal=text) & (Q(gang_size=None) | ~Q(refusal_code=Code.GANG)), *where)
)

_verdicts: WeakKeyDictionary[Snapshot, dict[bytes, Verdict]] = WeakKeyDictionary()


class Unready(NamedTuple):
    namespace: str
    name: str
    present: int
    waited: timedelta
    is_sized: bool  # and only lacks members


def members(txn: LedgerTransaction, keys: Iterable[Key]) -> dict[Key, list[Workload]]:
    keys = set(keys)
    return {key: gang for key, gang in grouped(txn.load(live_members(keys))).items() if key in keys} if keys else {}


def live_members(keys: Collection[Key]) -> WorkloadQuerySet:
    """Of these gangs at least, the eldest first. A pod that is being stopped is no member."""
    return _LIVE.filter(namespace__in={key[0] for key in keys}, gang__in={key[1] for key in keys})


def grouped(pods: Iterable[Workload]) -> dict[Key, list[Workload]]:
    found = defaultdict(list)
    for pod in pods:
        found[pod.namespace, pod.gang].append(pod)
    return found


def unready(*, also_incomplete: bool) -> list[Unready]:
    """Gangs whose size must be read. One that lacks members may have shrunk, or have members that need no quota.

    A read lists the gang's pods, so one that is known to lack many is not read for each newcomer.
    """
    if not (keys := set(_AWAITED() if also_incomplete else _OF_UNKNOWN_SIZE())):
        return []
    now, found = state.now(), []
    counted = live_members(keys).order_by().values_list("namespace", "gang")
    for namespace, gang, present, known, size, since, awaited in counted.annotate(
        Count("id"), Count("gang_size"), Max("gang_size"), Min("first_seen_at"), awaited=Max("gang_size", filter=_WAITS)
    ):
        lacks_many = (awaited or 0) - present > NEARLY_WHOLE
        if (namespace, gang) in keys and (known < present or present < size) and (also_incomplete or not lacks_many):
            found.append(Unready(namespace, gang, present, now - since, known == present or lacks_many))
    return found


def size_of(gang: Iterable[Workload]) -> int:
    """0 for a group that can start with one pod: its pods are admitted and reclaimed one by one."""
    size = max((member.gang_size or 0 for member in gang), default=0)
    return size if size > 1 else 0


def is_bound_to_others(pod: Workload) -> bool:
    """The size of a gang that never waited has not been read."""
    return bool(pod.gang and (pod.gang_size is None or size_of([pod])))


def starters(gang: Sequence[Workload]) -> list[Workload] | Refusal:
    """The waiting members that bring the gang to its size."""
    waiting = [member for member in gang if member.awaits_gang]
    sizes = [member.gang_size for member in waiting if member.gang_size is not None]
    needed = gangs.Headcount(len(gang), len(waiting), len(sizes), max(sizes, default=0)).starters()
    return needed if isinstance(needed, Refusal) else waiting[:needed]


def settle(txn: LedgerTransaction) -> None:
    """Put each changed gang in the queue if it is whole, and tell its members why they wait."""
    if txn.unsettled_gangs:
        txn.save_rows()
    for key in list(txn.unsettled_gangs):
        for team, protected in _ELDEST(*key):
            _settle(txn, key, team, protected)
    txn.unsettled_gangs.clear()


def _settle(txn: LedgerTransaction, key: Key, team: str, protected: bool) -> None:
    ((_, present, waiting, sized, size),) = _HEADCOUNT(*key)
    needed = gangs.Headcount(present, waiting, sized, size or 0).starters()
    if needed == 0 or txn.snapshot.policy_index.observes(team):
        _let_go(txn, txn.adopt(_waiting(*key)))
        return
    options: list[Amounts] = []
    if isinstance(needed, Refusal):
        refusal = needed
    else:
        shapes = _by_shape(_waiting(*key))
        if needed < waiting and len(shapes) > 1:
            shapes = _by_shape(Workload.objects.filter(id__in=_waiting(*key).values("id")[:needed]))
        elif needed < waiting:
            shapes = [(requests, terms, needed, first) for requests, terms, _, first in shapes]
        options, refusal = _judge(txn, key[0], team, protected, shapes)
    lead = next((uid for (uid,) in _LEAD(*key)), "") if options else ""
    to_update = _TO_UPDATE_UNTIL_READ if refusal is gangs.SIZE_UNKNOWN else _TO_UPDATE
    for member in txn.by_uid(uid for (uid,) in to_update(refusal.text, *key, lead)):
        if member.uid == lead or member.gang_options or member.reserved_for:
            txn.to_serve.add(team)
        member.gang_options = options if member.uid == lead else []
        member.refusal_code, member.refusal = refusal.code, refusal.text
        if not member.gang_options:
            txn.release(member)
        txn.put(member)


def start(txn: LedgerTransaction, lead: Workload, reserved: Amounts) -> None:
    (gang,) = members(txn, [(lead.namespace, lead.gang)]).values()
    waiting, needed = [member for member in gang if member.awaits_gang], starters(gang)
    txn.release(lead)
    if not isinstance(needed, Refusal):
        for member, part in zip(needed, gangs.split(_choices(txn, needed), reserved), strict=True):
            txn.reserve(member, Purpose.PROMISED, part)
            member.gang_started_at = txn.now
        _let_go(txn, waiting)
    txn.put(lead)


def send_back(txn: LedgerTransaction, member: Workload) -> None:
    """It waits for its gang again. A hold stays, since it only ends after a fresh read."""
    member.gang_started_at = None
    if member.state == State.WAITING:
        txn.release(member)
        member.awaits_gang, member.queued_at = True, txn.now
        member.refused_by_filter = member.refused_by_preempt = False
    txn.put(member)


def overdue(settings: Settings, now: datetime) -> WorkloadQuerySet:
    """The members that got quota with their gang and are still not bound."""
    return Workload.objects.filter(gang_started_at__lt=now - timedelta(seconds=settings.gang_seconds))


def give_up_unplaced(txn: LedgerTransaction) -> list[list[Workload]]:
    """An overdue gang with no pod bound goes to the back of the queue. Returns those that are partly bound."""
    late = overdue(txn.snapshot.policy_index.policy.settings, txn.now).values_list("namespace", "gang").distinct()
    partly_bound = []
    for gang in members(txn, late).values():
        bound = sum(member.state == State.RUNNING for member in gang)
        if 0 < bound < size_of(gang):
            partly_bound.append(gang)
        else:  # if it is whole, then by pods beyond its minimum, and those that are left over go on alone
            for member in gang:
                send_back(txn, member)
    return partly_bound


def record_sizes(txn: LedgerTransaction, sizes: Mapping[Key, int]) -> None:
    for (namespace, gang), size in sizes.items():
        for member in txn.load(_LIVE.filter(namespace=namespace, gang=gang).exclude(gang_size=size)):
            member.gang_size = size
            txn.put(member)


def _let_go(txn: LedgerTransaction, waiting: list[Workload]) -> None:
    """From here on each is admitted by itself."""
    for member, options in zip(waiting, _choices(txn, waiting), strict=True):
        if member.reserved_for == Purpose.KEPT:
            txn.release(member)
        member.awaits_gang, member.gang_options, member.options = False, [], options
        if member.refusal_code == Code.GANG:
            member.refusal_code = member.refusal = ""
        txn.to_serve.add(member.team)
        txn.put(member)


def _judge(
    txn: LedgerTransaction, namespace: str, team: str, protected: bool, shapes: Sequence[Shape]
) -> tuple[list[Amounts], Refusal]:
    policy_index = txn.snapshot.policy_index
    alone = [_alone(txn.snapshot, namespace, requests, terms) for requests, terms, *_ in shapes]
    if stuck := next((verdict for verdict in alone if not verdict.options), None):
        return [], gangs.for_gang(stuck.refusal)
    options = gangs.options([verdict.options for verdict in alone], [pods for _, _, pods, _ in shapes])
    usage = txn.usage(policy_index.family(team))
    answers = [check_quota(policy_index, usage, team, option, {}, {}, protected) for option in options]
    return options, gangs.for_gang(main_refusal(filter(None, answers)) if all(answers) else None)


def _choices(txn: LedgerTransaction, gang: Sequence[Workload]) -> list[list[Amounts]]:
    return [_alone(txn.snapshot, pod.namespace, pod.requests, pod.node_terms).options for pod in gang]


def _alone(snapshot: Snapshot, namespace: str, requests: Requests, terms: NodeTerms) -> Verdict:
    """For one member in an empty cluster. It is remembered, since each member may select a node of its own."""
    known, shape = _verdicts.setdefault(snapshot, {}), sha256(repr((namespace, requests, terms)).encode()).digest()
    if (verdict := known.get(shape)) is None:
        if len(known) >= gangs.MAX_SIZE:
            known.clear()
        verdict = known[shape] = gate.judge(snapshot, Usage(), namespace, requests, terms, {})
    return verdict
