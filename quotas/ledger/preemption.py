"""What the scheduler's own preemption must leave alone."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q

from quotas.ledger.models.reclaim import Eviction, Stage
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.tallies import running_totals
from quotas.planner.amounts import Amounts
from quotas.planner.guarantees import Standing, robs_guarantee
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.turns import Purpose
from quotas.planner.usage import Usage


class _User(NamedTuple):
    team: str
    amounts: Amounts
    runs: bool
    stays: bool


class Guarantees:
    """A team is a borrower only by pods that run and will stay: not by its holds, or by victims chosen earlier.

    Nothing is read until a node gets as far as this test.
    """

    def __init__(
        self, policy_index: PolicyIndex, usage: Usage, pod: Workload, candidates: Mapping[str, Collection[str]]
    ) -> None:
        self._policy_index, self._pod, self._candidates = policy_index, pod, candidates
        self._own = Standing(policy_index, usage.used, usage.reserved)
        for amounts in (pod.amounts, pod.reserved):
            self._own.add(pod.team, amounts, -1)

    def are_robbed(self, node: str, demand: Amounts) -> bool:
        """Would the pod, on that node at that cost, borrow and have evicted guaranteed work of another team?"""
        victims = [self._users[uid] for uid in self._candidates[node] if uid in self._users]
        uncounted = [victim for victim in victims if not victim.stays]
        for victim in uncounted:
            self._staying.add(victim.team, victim.amounts)
        taken = [(victim.team, victim.amounts) for victim in victims]
        robbed = robs_guarantee(self._staying, self._own, self._pod.team, demand, taken)
        for victim in uncounted:
            self._staying.add(victim.team, victim.amounts, -1)
        return robbed

    @cached_property
    def _users(self) -> dict[str, _User]:
        """The pods that are named as victims, now or earlier, and those that are being stopped."""
        chosen = _chosen_victims()
        named = Q(uid__in=chosen.union(*self._candidates.values())) | Q(deadline__isnull=False)
        rows = Workload.objects.filter(named, state__in=[State.HELD, State.RUNNING]).exclude(uid=self._pod.uid)
        return {
            uid: _User(team, amounts, runs := state == State.RUNNING, runs and not deadline and uid not in chosen)
            for uid, team, amounts, state, deadline in rows.values_list("uid", "team", "amounts", "state", "deadline")
        }

    @cached_property
    def _staying(self) -> Standing:
        standing = Standing(self._policy_index, running_totals())
        for user in self._users.values():
            if user.runs and not user.stays:
                standing.add(user.team, user.amounts, -1)
        return standing


def _chosen_victims() -> set[str]:
    """The scheduler does not say which of the approved nodes it took, so the victims on each may go."""
    preempting = Workload.objects.filter(reserved_for__in=[Purpose.PREEMPTION, Purpose.TURN])
    reclaimed = Eviction.objects.filter(reclaim__ended_at=None, reclaim__stage=Stage.EVICTING)
    preempted = (uid for uids in preempting.values_list("victims", flat=True) for uid in uids)
    return {*preempted, *reclaimed.values_list("uid", flat=True)}
