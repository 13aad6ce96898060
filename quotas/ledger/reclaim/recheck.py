"""Whether a reclaim still stands. It is planned without the lock, and much can change during the notice."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from quotas.ledger.models.reclaim import Eviction, Reclaim
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.reclaim import preemptors
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.admission import demand_on
from quotas.planner.amounts import ANY, Amounts
from quotas.planner.guarantees import Standing
from quotas.planner.limits import ceilings
from quotas.planner.queueing import Purpose
from quotas.planner.refusals import Refusal
from quotas.planner.usage import count


def total(demands: Iterable[Amounts]) -> Amounts:
    return dict(sum(map(Counter, demands), Counter()))


def lacks_quota(
    txn: LedgerTransaction,
    pods: Sequence[Workload],
    demand: Amounts,
    uncounted: Amounts,
    gone: Iterable[tuple[str, Amounts]],
) -> bool:
    """`uncounted` is the part of the pods' demand that is not held or reserved yet.

    Room that is kept for a starved pod gives way, unless that pod stands before these in their own team.
    """
    policy_index, first = txn.snapshot.policy_index, pods[0]
    usage, uids = txn.usage(policy_index.chain(first.team)), {pod.uid for pod in pods}
    for team, amounts in gone:
        count(usage.used, policy_index.chain(team), amounts, -1)
    kept = Workload.objects.filter(reserved_for=Purpose.KEPT)
    for uid, team, amounts, priority, since in kept.values_list("uid", "team", "reserved", "priority", "queued_at"):
        if team != first.team or uid in uids or (-priority, since) > (-first.priority, first.queued_at):
            usage.reserve(policy_index.chain(team), amounts, -1)
    counted = Counter(demand) - Counter(uncounted)
    usage.reserve(policy_index.chain(first.team), counted, -1)
    return any(row.short for row in ceilings(policy_index, usage, first.team, demand))


class Recheck:
    """For one pass. The caller keeps `doomed` and the reclaims up to date as it goes."""

    def __init__(
        self,
        txn: LedgerTransaction,
        reclaims: Collection[Reclaim],
        doomed: Mapping[str, Eviction],
        pods: Mapping[str, Workload],
    ) -> None:
        self._txn, self._policy_index = txn, txn.snapshot.policy_index
        self._reclaims, self._doomed, self._pods = reclaims, doomed, pods

    def obstacle(self, reclaim: Reclaim, victims: Sequence[Workload]) -> str:
        """Why these must not be evicted now, or nothing."""
        places = {uid: place for uid, place in reclaim.places.items() if not self._pods[uid].bound_at}
        demand, standing = total(demand for _, demand in places.values()), self._standing()
        for victim in (victim for victim in victims if victim.state == State.RUNNING):
            barred = victim.protected or self._policy_index.observes(victim.team) or victim.team == reclaim.team
            if barred or not standing.can_spare(victim.team, victim.amounts, reclaim.team):
                return "The pods that were to be evicted no longer borrow GPUs."
            standing.add(victim.team, victim.amounts, -1)
        if not standing.is_within(reclaim.team, demand):
            return "The pod that needed the room is no longer within its team's guarantee."
        if any(self._is_shut(self._pods[uid], node) for uid, (node, _) in places.items()):
            return "The pod that needed the room may no longer use the chosen node."
        if any(map(self._is_overbooked, {node for node, _ in places.values()})):
            return "Another pod took the room first."
        if lacks_quota(self._txn, [self._pods[uid] for uid in places], demand, {}, self._leaving(self._doomed)):
            return "The evictions would no longer free enough quota."
        return ""

    def _standing(self) -> Standing:
        standing = Standing(self._policy_index, self._running)
        for team, amounts in self._leaving(uid for uid, row in self._doomed.items() if row.evicted_at):
            standing.add(team, amounts, -1)
        return standing

    def _leaving(self, uids: Iterable[str]) -> Iterable[tuple[str, Amounts]]:
        """These, and the pods that are being stopped."""
        pods = (pod for uid in uids if (pod := self._pods.get(uid)) and pod.state == State.RUNNING)
        return (self._stopping | {pod.uid: (pod.team, pod.amounts) for pod in pods}).values()

    def _is_shut(self, pod: Workload, node: str) -> bool:
        snapshot = self._txn.snapshot
        demand = demand_on(
            snapshot, pod.namespace, self._policy_index.gpu_requests(pod.requests), snapshot.class_of.get(node)
        )
        return node in self._down or isinstance(demand, Refusal)

    def _is_overbooked(self, node: str) -> bool:
        rows = Workload.objects.filter(node=node, state=State.RUNNING, deadline=None).values_list("uid", "size")
        staying: int = sum(size for uid, size in rows if uid not in self._doomed)
        places = (item for reclaim in self._reclaims if not reclaim.ended_at for item in reclaim.places.items())
        promised: int = sum(demand[ANY] for uid, (at, demand) in places if at == node and not self._pods[uid].bound_at)
        return staying + promised > self._txn.snapshot.capacity(node).get(ANY, 0)

    @cached_property
    def _running(self) -> Counter[tuple[str, str]]:
        return preemptors.running_totals()

    @cached_property
    def _stopping(self) -> dict[str, tuple[str, Amounts]]:
        rows = Workload.objects.filter(state=State.RUNNING, deadline__isnull=False)
        return {uid: (team, amounts) for uid, team, amounts in rows.values_list("uid", "team", "amounts")}

    @cached_property
    def _down(self) -> set[str]:
        return preemptors.nodes_out_of_service()
