"""What part of a team's use is guaranteed, and what part is borrowed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

from quotas.planner.amounts import ANY, Amounts, by_model
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.usage import Row


def borrowed(guarantee: Mapping[str, int], used: Mapping[str, int]) -> int:
    """Use beyond a model's own guarantee is covered by whatever the guarantee for `any` has left over."""
    beyond, spare = 0, 2 * guarantee.get(ANY, 0) - sum(guarantee.values())
    for model, amount in used.items():
        if model != ANY and (over := amount - guarantee.get(model, 0)) > 0:
            beyond += over
    return max(0, min(beyond, used.get(ANY, 0)) - max(0, spare))  # a hold counts against several models


class Standing:
    """Each team's use against its guarantee.

    A parent's own pods have only the part of its guarantee that is not promised to its children. So the totals must
    include the children of any team that is asked about.
    """

    def __init__(self, policy_index: PolicyIndex, *totals: Mapping[Row, int]) -> None:
        self._policy_index = policy_index
        self._trees: dict[str, Amounts] = defaultdict(partial(defaultdict, int))
        self._own: dict[str, Amounts] = defaultdict(partial(defaultdict, int))
        for column in totals:
            for (team, model), amount in column.items():
                self._trees[team][model] += amount
                self._own[team][model] += amount
                for parent in policy_index.chain(team)[1:2]:
                    self._own[parent][model] -= amount

    def add(self, team: str, amounts: Amounts, sign: int = 1) -> None:
        for model, amount in amounts.items():
            self._own[team][model] += sign * amount
            for name in self._policy_index.chain(team):
                self._trees[name][model] += sign * amount

    def used(self, team: str) -> int:
        return self._own[team][ANY]

    def borrowed(self, team: str) -> int:
        return borrowed(self._policy_index.own_guarantee(team), self._own[team])

    def is_within(self, team: str, demand: Amounts) -> bool:
        """Would all of it be guaranteed?"""
        guarantee, used = self._policy_index.own_guarantee(team), self._own[team]
        return bool(guarantee) and borrowed(guarantee, _plus(used, demand, 1)) == borrowed(guarantee, used)

    def can_spare(self, team: str, amounts: Amounts, to: str) -> bool:
        """Is all of it borrowed, for the team and for each ancestor that it does not share with the team `to`?"""
        shared, guarantees = self._policy_index.chain(to), self._policy_index.guarantees
        levels = [(self._policy_index.own_guarantee(team), self._own[team])]
        levels += [(guarantees.get(n, {}), self._trees[n]) for n in self._policy_index.chain(team) if n not in shared]
        size = sum(by_model(amounts).values())
        return all(borrowed(limit, used) - borrowed(limit, _plus(used, amounts, -1)) >= size for limit, used in levels)


def _plus(used: Amounts, amounts: Amounts, sign: int) -> Amounts:
    total = dict(used)
    for model, amount in amounts.items():
        total[model] = total.get(model, 0) + sign * amount
    return total


def robs_guarantee(
    theirs: Standing, own: Standing, team: str, demand: Amounts, victims: Sequence[tuple[str, Amounts]]
) -> bool:
    """Would a pod that borrows, once these victims were gone, have taken guaranteed work of another team?"""
    robbed = False
    for owner, amounts in victims:
        robbed = robbed or (owner != team and not theirs.can_spare(owner, amounts, team))
        for standing in (theirs, own):
            standing.add(owner, amounts, -1)
    borrows = not own.is_within(team, demand)
    for (owner, amounts), standing in product(victims, (theirs, own)):
        standing.add(owner, amounts)
    return robbed and borrows
