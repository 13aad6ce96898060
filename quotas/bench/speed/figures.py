"""Taking samples in turn, and the rows of the result."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from quotas.sandbox.errors import SandboxError

Rounds = list[list[float]]  # the samples of each round
Summary = Callable[[Sequence[float]], float]


class Goal(NamedTuple):
    must: float
    aim: float
    more_is_better: bool = False

    def verdict(self, value: float) -> str:
        sign = -1 if self.more_is_better else 1
        if sign * value <= sign * self.aim:
            return "Aim met"
        return "Must met" if sign * value <= sign * self.must else "MISSED"


@dataclass(frozen=True)
class Row:
    label: str
    unit: str
    figure: float
    baseline: float | None = None  # without one, the goal is for the figure itself
    goal: Goal | None = None
    ratios: Sequence[float] = ()  # of the single rounds

    @property
    def value(self) -> float:
        return self.figure if self.baseline is None else self.figure / self.baseline


def interleave(rounds: int, *trials: Callable[[], list[float]]) -> list[Rounds]:
    """Each round runs every trial, and starts with the next, so that a drift in the machine favours none."""
    results: list[Rounds] = [[] for _ in trials]
    for first in range(rounds):
        for step in range(len(trials)):
            index = (first + step) % len(trials)
            results[index].append(trials[index]())
    return results


def compare(
    label: str, unit: str, ours: Rounds, baseline: Rounds, goal: Goal | None, summary: Summary = statistics.median
) -> Row:
    figures = (summary([sample for samples in side for sample in samples]) for side in (ours, baseline))
    ratios = [summary(one) / summary(other) for one, other in zip(ours, baseline, strict=True)]
    return Row(label, unit, next(figures), next(figures), goal, ratios)


def percentile(rank: int) -> Summary:
    return lambda samples: sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def require(holds: object, otherwise: str) -> None:
    """A figure counts only if the real thing was measured."""
    if not holds:
        raise SandboxError(otherwise)
