"""Pods that get quota all together or not at all."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

from quotas.planner.amounts import GPU, Amounts, by_model, covers, distinct, widest
from quotas.planner.refusals import Code, Refusal

MAX_SIZE = 10_000

SIZE_UNKNOWN = Refusal(Code.GANG, "gpuquota: has not read the size of the pod's gang yet")
IN_LINE = Refusal(Code.GANG, "gpuquota: the pod's gang is queued for quota")

Members = Sequence[Sequence[Amounts]]
"""For each pod, what it would cost on each kind of node that it may use."""


class Headcount(NamedTuple):
    present: int
    waiting: int  # for the gang, and not each for itself
    sized: int  # of those that wait
    size: int  # the largest that one of them gives

    def starters(self) -> int | Refusal:
        """How many of the waiting members bring the gang to its size."""
        size = self.size if self.size > 1 else 0
        if self.present < size:
            return incomplete(size)
        return SIZE_UNKNOWN if self.sized < self.waiting else max(0, size - self.present + self.waiting)


def incomplete(size: int) -> Refusal:
    return Refusal(Code.GANG, f"gpuquota: waits until all {size} GPU pods of its gang exist")


def for_gang(refusal: Refusal | None) -> Refusal:
    """From the refusal of the members' demands added up."""
    if not refusal:
        return IN_LINE
    gang = "this pod's gang (pods that must start together)"
    if refusal.requested and refusal.code != Code.FORBIDDEN:  # the text ends in the amount
        return Refusal(Code.GANG, f"{refusal.text} GPU{'' if refusal.requested == GPU else 's'}, the total for {gang}")
    return Refusal(Code.GANG, f"{refusal.text}, so {gang} cannot start")


def options(members: Members, counts: Sequence[int] = ()) -> list[Amounts]:
    """With `counts`, each member stands for that many pods."""
    return distinct(_total(way, counts or repeat(1)) for way in _ways(members))


def split(members: Members, reserved: Amounts) -> list[Amounts]:
    """Each member's part of what was reserved for all."""
    ways = [way for way in _ways(members) if covers(reserved, _total(way, repeat(1)))]
    return [widest(way[index] for way in ways) for index in range(len(members))]


def _ways(members: Members) -> list[list[Amounts]]:
    """One for each model, which every member takes if it can. Mixing models by choice would slow the job."""
    if not all(members):
        return []
    models = sorted({model for choices in members for choice in choices for model in by_model(choice)}) or [""]
    return [[widest(c for c in choices if model in c) or choices[0] for choices in members] for model in models]


def _total(way: Sequence[Amounts], counts: Iterable[int]) -> Amounts:
    total: Counter[str] = Counter()
    for amounts, count in zip(way, counts, strict=False):
        total.update({model: amount * count for model, amount in amounts.items()})
    return dict(total)
