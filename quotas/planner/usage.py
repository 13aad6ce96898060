"""How much of each quota is taken. A team's figures include its descendants."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from quotas.planner.amounts import Amounts

Row = tuple[str, str]
"""A team and a model."""


@dataclass
class Usage:
    used: Counter[Row] = field(default_factory=Counter)  # held or running
    reserved: Counter[Row] = field(default_factory=Counter)
    protected: Counter[Row] = field(default_factory=Counter)  # the part of both that is for pods never to be evicted

    def copy(self) -> "Usage":
        return Usage(self.used.copy(), self.reserved.copy(), self.protected.copy())

    def reserve(self, chain: Iterable[str], amounts: Amounts, sign: int = 1, *, protected: bool = False) -> None:
        count(self.reserved, chain, amounts, sign)
        count(self.protected, chain, amounts if protected else {}, sign)


def count(totals: Counter[Row], chain: Iterable[str], amounts: Amounts, sign: int = 1) -> None:
    for team in chain:
        for model, amount in amounts.items():
            totals[team, model] += sign * amount
