"""Gangs in the ledger: who is a member, when a gang is whole, and what it keeps for a member that is replaced.

Every change to a member settles its gang. So the database counts the members, and only those that change are loaded.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol, TypeVar

from django.db.models import Count, Max, Min, Q, QuerySet

from quotas.ledger import state, transitions
from quotas.ledger.cached_sql import cached_query
from quotas.ledger.models.workloads import State, Workload, WorkloadQuerySet
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import gangs
from quotas.planner.refusals import Code, Refusal
from quotas.planner.turns import Purpose
from quotas.policy.spec import Settings

Key = tuple[str, str]
"""A namespace and a gang in it."""

NEARLY_WHOLE = 8  # members lacking. A launcher or the like may come late, and lower the size by so many.
BINDS_WITHIN = timedelta(seconds=30)  # or a member that the scheduler has no node for is planned again

_WAITS, _RUNS = Q(awaits_gang=True), Q(state=State.RUNNING)
_TRIED = Q(refused_by_filter=True) | Q(refused_by_preempt=True) | Q(unschedulable=True) | Q(state=State.HELD)
_WITHOUT_NODE = Q(unschedulable=True, refused_by_filter=False)  # by the scheduler's own last word
_LIVE = Workload.objects.live().exclude(gang="").filter(deadline=None, confirmed=True).order_by("created_at", "id")
_AWAITING = Workload.objects.filter(_WAITS).values_list("namespace", "gang").distinct()
awaited, _OF_UNKNOWN_SIZE = cached_query(_AWAITING.all), cached_query(lambda: _AWAITING.filter(gang_size=None))


def _waiting(namespace: str, gang: str) -> WorkloadQuerySet:
    return _LIVE.filter(_WAITS, namespace=namespace, gang=gang)


def _ready(namespace: str, gang: str) -> QuerySet[Workload, tuple[str]]:
    return _waiting(namespace, gang).exclude(ready_at=None).order_by().values_list("uid")


def _headcount(namespace: str, gang: str) -> QuerySet[Workload, tuple[str, int, int, int, int, int, int, int]]:
    rows = _LIVE.filter(namespace=namespace, gang=gang).order_by().values_list("gang")
    return rows.annotate(
        present=Count("*"),
        waiting=Count("id", filter=_WAITS),
        sized=Count("gang_size", filter=_WAITS),
        largest=Max("gang_size", filter=_WAITS, default=0),
        running=Count("id", filter=_RUNS),
        stated=Max("gang_size", default=0),
        placed=Count("id", filter=_WAITS & ~Q(reserved_for="")),
    )


def _to_update(reason: str, namespace: str, gang: str) -> QuerySet[Workload, tuple[str]]:
    has_place = Q(leads_gang=True) | ~Q(reserved_for="")
    return _waiting(namespace, gang).filter(has_place | ~Q(refusal=reason)).order_by().values_list("uid")


def _replaced(namespace: str, gang: str) -> QuerySet[Workload, tuple[str]]:
    rows = Workload.objects.filter(reserved_for=Purpose.REPLACEMENT, namespace=namespace, gang=gang)
    return rows.values_list("uid")


def _begun(namespace: str, gang: str, uid: str) -> QuerySet[Workload, tuple[str]]:
    since = Workload.objects.filter(uid=uid).values("gang_started_at")
    passed = (Q(state=State.HELD) & ~Q(node="")) | Q(bound_at__gte=since)
    return _LIVE.filter(passed, namespace=namespace, gang=gang).order_by().values_list("uid")[:1]


_ELDEST = cached_query(lambda *key: _waiting(*key).values_list("uid", "team")[:1])
_LEAD = cached_query(lambda *key: _waiting(*key).filter(leads_gang=True).order_by().values_list("uid", "refusal")[:1])
_FIRST_TRIED = cached_query(lambda *key: _waiting(*key).filter(_TRIED).values_list("uid")[:1])
_ONE_WITHOUT_NODE = cached_query(lambda *key: _ready(*key).filter(_WITHOUT_NODE)[:1])
_IS_READY = cached_query(lambda *key: _ready(*key)[:1])
_HEADCOUNT, _BEGUN = cached_query(_headcount), cached_query(_begun)
_REPLACED = cached_query(lambda *key: _replaced(*key).order_by("id"))
_COUNT_OF_REPLACED = cached_query(lambda *key: _replaced(*key).values_list("gang").annotate(pods=Count("*")))
_TO_UPDATE = cached_query(_to_update)
_UNTOLD = cached_query(
    lambda *key: _waiting(*key).filter(refusal__in=["", gangs.SIZE_UNKNOWN.text]).order_by().values_list("uid")
)


class Member(Protocol):
    """A `Workload`, or a row with these of its fields."""

    @property
    def uid(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def gang(self) -> str: ...
    @property
    def gang_size(self) -> int | None: ...
    @property
    def awaits_gang(self) -> bool: ...


AnyMember = TypeVar("AnyMember", bound=Member)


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
    if not (keys := set(awaited() if also_incomplete else _OF_UNKNOWN_SIZE())):
        return []
    now, found = state.now(), []
    counted = live_members(keys).order_by().values_list("namespace", "gang")
    for namespace, gang, present, known, size, since, wanted in counted.annotate(
        Count("id"), Count("gang_size"), Max("gang_size"), Min("first_seen_at"), wanted=Max("gang_size", filter=_WAITS)
    ):
        lacks_many = (wanted or 0) - present > NEARLY_WHOLE
        if (namespace, gang) in keys and (known < present or present < size) and (also_incomplete or not lacks_many):
            found.append(Unready(namespace, gang, present, now - since, known == present or lacks_many))
    return found


def size_of(gang: Iterable[Member]) -> int:
    """0 for a group that can start with one pod: its pods are admitted and reclaimed one by one."""
    size = max((member.gang_size or 0 for member in gang), default=0)
    return size if size > 1 else 0


def is_bound_to_others(pod: Member) -> bool:
    """The size of a gang that never waited has not been read."""
    return bool(pod.gang and (pod.gang_size is None or size_of([pod])))


def key_of(pod: Member) -> str:
    """Of its job."""
    return f"{pod.namespace}/{pod.gang}" if is_bound_to_others(pod) else pod.uid


def starters(gang: Sequence[AnyMember]) -> list[AnyMember] | Refusal:
    """The waiting members that bring the gang to its size."""
    waiting = [member for member in gang if member.awaits_gang]
    sizes = [member.gang_size for member in waiting if member.gang_size is not None]
    needed = gangs.Headcount(len(gang), len(waiting), len(sizes), max(sizes, default=0)).starters()
    return needed if isinstance(needed, Refusal) else waiting[:needed]


def has_no_node_for_one(starters: Sequence[Workload]) -> bool:
    """Has the scheduler yet to find any node for one of them? One that knows PodGroups asks for one pod."""
    lacking = (pod.unschedulable and not pod.refused_by_filter for pod in starters)
    return not starters[0].gang.startswith("PodGroup") and any(lacking)


def has_begun(pod: Workload) -> bool:
    """Has one of the pods that were given nodes with it passed the filter?"""
    return bool(_BEGUN(pod.namespace, pod.gang, pod.uid))


def torn_by(victims: Mapping[str, Collection[str]]) -> list[str]:
    """The nodes whose victims are only some of the running pods of a gang."""
    rows = _LIVE.filter(Q(gang_size=None) | Q(gang_size__gt=1), uid__in={u for uids in victims.values() for u in uids})
    if not (gang_of := {uid: (space, gang) for uid, space, gang in rows.values_list("uid", "namespace", "gang")}):
        return []
    sizes = Counter(live_members(set(gang_of.values())).filter(awaits_gang=False).values_list("namespace", "gang"))
    taken = {node: Counter(gang_of[uid] for uid in uids if uid in gang_of) for node, uids in victims.items()}
    return [node for node, counts in taken.items() if any(count < sizes[key] for key, count in counts.items())]


def end_member(
    txn: LedgerTransaction, pod: Workload, at: datetime, *, estimated: bool = False, succeeded: bool = False
) -> None:
    """For any pod. A gang keeps the quota and the room of one that was lost, as long as `settle` finds it short."""
    is_missed = pod.state == State.RUNNING and size_of([pod]) and not succeeded and not pod.doomed
    transitions.end(txn, pod, at, estimated=estimated)
    if is_missed and not txn.snapshot.policy_index.observes(pod.team):
        txn.reserve(pod, Purpose.REPLACEMENT, pod.amounts, pod.node)
        txn.put(pod)


def settle(txn: LedgerTransaction) -> None:
    """Put each changed gang in the queue if it is whole, and else tell its members why they wait."""
    if txn.unsettled_gangs:
        txn.save_rows()
    for key in list(txn.unsettled_gangs):
        _settle(txn, key)
    txn.unsettled_gangs.clear()


def _settle(txn: LedgerTransaction, key: Key) -> None:
    eldest, replaced = _ELDEST(*key), sum(count for _, count in _COUNT_OF_REPLACED(*key))
    if not eldest and not replaced:
        return
    _, present, waiting, sized, size, running, stated, placed = next(iter(_HEADCOUNT(*key)), ("", 0, 0, 0, 0, 0, 0, 0))
    lost = min(replaced, max(0, stated - present + waiting)) if running else 0
    needed = gangs.Headcount(present + max(0, lost - waiting), waiting, sized, size).starters()
    if not isinstance(needed, Refusal):  # the replacements stand first in the queue from now on
        lost = max(0, lost - waiting)
    for pod in txn.by_uid(uid for (uid,) in _REPLACED(*key)[lost:]) if replaced > lost else ():
        txn.release(pod)
        txn.put(pod)
    if not eldest:
        return
    if needed == 0 or txn.snapshot.policy_index.observes(eldest[0][1]):
        _let_go(txn, txn.adopt(_waiting(*key)))
    elif needed is gangs.SIZE_UNKNOWN:  # the others keep their reason and their place while a newcomer's is read
        for member in txn.by_uid(uid for (uid,) in _UNTOLD(*key)):
            transitions.explain(txn, member, needed)
    elif isinstance(needed, Refusal):
        for member in txn.by_uid(uid for (uid,) in _TO_UPDATE(needed.text, *key)):
            member.leads_gang = False
            txn.release(member)
            transitions.explain(txn, member, needed)
    else:
        for member in txn.adopt(_waiting(*key)) if placed > needed else ():  # it has shrunk, and is planned afresh
            txn.release(member)
            txn.put(member)
        _queue(txn, key, is_running=running > 0)


def _queue(txn: LedgerTransaction, key: Key, *, is_running: bool) -> None:
    """Once the scheduler or the gate has seen one member. Another controller may still hold them all back."""
    leads = _LEAD(*key)
    reason = Refusal(Code.GANG, leads[0][1]) if leads and leads[0][1] else gangs.IN_LINE
    for member in txn.by_uid(uid for (uid,) in (_UNTOLD(*key) if leads else _TO_UPDATE(reason.text, *key))):
        transitions.explain(txn, member, reason)
    for member in () if leads else txn.by_uid(uid for uid, *_ in (_ELDEST if is_running else _FIRST_TRIED)(*key)):
        member.leads_gang = True
        txn.put(member)
    txn.replan = txn.replan or bool(leads and _IS_READY(*key) and not _ONE_WITHOUT_NODE(*key))


def send_back(txn: LedgerTransaction, pods: Sequence[Workload]) -> None:
    """They rest, and then wait for their gang again. A hold stays, since it only ends after a fresh read.

    The deadline stands while some of the gang is bound.
    """
    begun = bool(pods and pods[0].gang_started_at and has_begun(pods[0]))
    for pod in pods:
        was_refused = pod.refused_by_filter
        transitions.miss_turn(txn, pod)
        pod.awaits_gang, pod.refused_by_filter = True, was_refused or pod.gated
        pod.node, pod.gang_started_at = pod.node if pod.cards else "", pod.gang_started_at if begun else None
        transitions.explain(txn, pod, gangs.NODES_REFUSED)


def overdue(settings: Settings, now: datetime) -> WorkloadQuerySet:
    """The members that were given nodes with their gang and are still not bound."""
    return Workload.objects.filter(gang_started_at__lt=now - timedelta(seconds=settings.gang_seconds))


def review(txn: LedgerTransaction) -> list[list[Workload]]:
    """What ends with time. Returns the gangs that are partly bound past their deadline."""
    settings = txn.snapshot.policy_index.policy.settings
    lost_before = txn.now - timedelta(seconds=settings.gang_seconds)
    for pod in txn.load(Workload.objects.filter(reserved_for=Purpose.REPLACEMENT, reserved_at__lt=lost_before)):
        txn.release(pod)
        txn.put(pod)
    given = Workload.objects.filter(gang_started_at__lt=txn.now - BINDS_WITHIN, awaits_gang=False, unschedulable=True)
    given = given.exclude(reserved_for=Purpose.PREEMPTION).exclude(reserved_at__gte=txn.now - BINDS_WITHIN)
    for stalled in grouped(txn.load(given)).values():
        send_back(txn, stalled)
    late = overdue(settings, txn.now).values_list("namespace", "gang").distinct()
    partly_bound = []
    for gang in members(txn, late).values():
        bound = sum(member.state == State.RUNNING for member in gang)
        if 0 < bound < size_of(gang):
            partly_bound.append(gang)
        else:  # if it is whole, then by pods beyond its minimum, and those that are left over go on alone
            unbound = [member for member in gang if member.state != State.RUNNING]
            for member in unbound:
                member.queued_at, member.gang_started_at = txn.now, None
            send_back(txn, unbound)
    return partly_bound


def record_sizes(txn: LedgerTransaction, sizes: Mapping[Key, int]) -> None:
    for (namespace, gang), size in sizes.items():
        for member in txn.load(_LIVE.filter(namespace=namespace, gang=gang).exclude(gang_size=size)):
            member.gang_size = size
            txn.put(member)


def _let_go(txn: LedgerTransaction, waiting: list[Workload]) -> None:
    """From here on each is admitted by itself."""
    for member in waiting:
        txn.release(member)
        member.awaits_gang = member.leads_gang = False
        if member.refusal_code == Code.GANG:
            member.refusal_code = member.refusal = ""
        txn.put(member)
