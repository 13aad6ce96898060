"""Which of the nodes that can hold a pod is the best place for it.

Packing estimates how many of a node's free GPUs will never be used, before and after the pod, and prefers the node
where that waste grows least. The idea is that of Weng et al., "Beware of Fragmentation", USENIX ATC '23.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from quotas.planner.amounts import GPU

NO_ROOM = -1e9
STEPS = 100  # in which the rest of a card is judged

# Costs are in GPUs. The weights were tuned on Alibaba's trace, in other shuffles than `bench packing` reports.
OPEN_CARD = 0.1  # of the usable rest of a card, since only shares can use it
UNSEEN = 0.01  # how often a rest is given up on, against how often a share arrives
STARVED = 0.5  # for each free GPU of a node with no CPU left, and again with no memory
PLENTY = 3  # times the usual CPU or memory for each free GPU, above which a node lacks nothing
UNCOUNTED = 0.035  # of the usual CPU and memory for each card, set aside for pods that the portal does not see
TOGETHER = 0.0003  # for the square of a node's whole cards, and of each rest: one large gap beats two small ones
WHOLE_NODE = 0.002  # for each card left over on a node that was empty
LAST_WHOLE = 1.5  # for breaking the last whole card, or each card of the last whole node. A quarter if two are left.


class Ask(NamedTuple):
    cards: tuple[int, ...]
    """The amount wanted of each card."""
    cpu: int
    """Thousandths of a core."""
    memory: int
    """MiB."""


class Vacancy(NamedTuple):
    cards: tuple[int, ...]
    """The free amount of each card, ascending."""
    cpu: int
    """The node's allocatable less what its GPU pods ask for. This and `memory` are both 0 when unknown."""
    memory: int


def rate(placement: str, ask: Ask, vacancies: Collection[Vacancy], usual: Mapping[Ask, int]) -> dict[Vacancy, float]:
    """Higher is better. `usual` counts the asks of the cluster's live GPU pods.

    Give one vacancy for each node, with repeats, or a Counter: the fewer whole nodes there are, the dearer each is.
    """
    nodes = Counter(vacancies)
    if placement == "spread":
        return {vacancy: _share_left(ask, vacancy) for vacancy in nodes}

    mix = _mix_of(usual)
    moves = [_move(mix, ask, vacancy) for vacancy in nodes]
    whole_cards, empty_nodes = 0, Counter[int]()
    for move, number in zip(moves, nodes.values(), strict=True):
        whole_cards += move.whole_cards * number
        if move.empty:
            empty_nodes[move.whole_cards] += number
    card_price = LAST_WHOLE / max(1, whole_cards) ** 2
    node_price, as_large = {}, 0
    for size in sorted(empty_nodes, reverse=True):  # a larger node can stand in for a smaller one
        as_large += empty_nodes[size]
        node_price[size] = WHOLE_NODE + LAST_WHOLE / as_large**2
    return {
        vacancy: gain - card_price * opened - (node_price[whole] * left if empty else 0)
        for vacancy, (gain, whole, opened, empty, left) in zip(nodes, moves, strict=True)
    }


def grades(ratings: Mapping[Vacancy, float]) -> dict[Vacancy, float]:
    """From 0 to 1 by rank. Only the best get more than 0.9, so they still stand alone on a scale of ten."""
    levels = sorted({rating for rating in ratings.values() if rating > NO_ROOM})
    grade = {level: 0.9 * rank / len(levels) for rank, level in enumerate(levels, start=1)}
    if levels:
        grade[levels[-1]] = 1.0
    return {vacancy: grade.get(rating, 0.0) for vacancy, rating in ratings.items()}


class _Mix:
    """What pods usually ask for. Hashed by identity, which makes it a cheap key."""

    def __init__(self, cpu: float, memory: float, shares: tuple[tuple[int, int], ...]) -> None:
        self.cpu, self.memory = cpu, memory  # for each GPU
        # The part of a card's rest that is still free once the usual shares have arrived at random and filled it.
        self.lost = [1.0]
        unseen = 1 + UNSEEN * sum(weight for _, weight in shares)
        for rest in range(1, STEPS + 1):
            ends = [(unseen, float(rest))]
            ends += [(weight, (rest - size) * self.lost[rest - size]) for size, weight in shares if size <= rest]
            self.lost.append(sum(weight * end for weight, end in ends) / sum(weight for weight, _ in ends) / rest)


_mix = lru_cache(maxsize=64)(_Mix)


def _mix_of(usual: Mapping[Ask, int]) -> _Mix:
    """Coarse, so that one pod more or less seldom changes it and the caches stay warm."""
    gpus = cpu = memory = 0
    shares = Counter[int]()
    for ask, number in usual.items():
        gpus += sum(ask.cards) * number
        cpu += ask.cpu * number
        memory += ask.memory * number
        for amount in ask.cards:
            if amount < GPU:
                shares[max(1, _steps(amount))] += number
    weights = tuple(sorted((size, 1 << number.bit_length() - 1) for size, number in shares.items() if number > 0))
    return _mix(_for_each_gpu(cpu, gpus), _for_each_gpu(memory, gpus), weights)


def _for_each_gpu(total: int, gpus: int) -> float:
    return 1.1 ** round(math.log(total * GPU / gpus, 1.1)) if total > 0 and gpus > 0 else 0


def _steps(amount: int) -> int:
    return round(amount * STEPS / GPU)


class _Move(NamedTuple):
    """An ask put on a node."""

    gain: float  # the waste before, less the waste after
    whole_cards: int = 0  # before
    opened: int = 0  # whole cards that become partly used
    empty: bool = False  # before
    left: float = 0  # free GPUs after


@lru_cache(maxsize=2**15)
def _move(mix: _Mix, ask: Ask, before: Vacancy) -> _Move:
    after = _after(ask, before)
    if after is None:
        return _Move(NO_ROOM)
    (waste, usable), (new_waste, new_usable) = _judge_cards(mix, before.cards), _judge_cards(mix, after.cards)
    if before.cpu or before.memory:
        waste += _starved(mix, before, usable)
        new_waste += _starved(mix, after, new_usable)
    whole = before.cards.count(GPU)
    opened = whole - after.cards.count(GPU) - ask.cards.count(GPU)
    return _Move(waste - new_waste, whole, opened, 0 < whole == len(before.cards), sum(after.cards) / GPU)


@lru_cache(maxsize=2**13)
def _judge_cards(mix: _Mix, cards: tuple[int, ...]) -> tuple[float, float]:
    """The waste in how a node's free amount is split over its cards, and the GPUs that pods can be expected to use."""
    whole = cards.count(GPU)
    waste, usable = -TOGETHER * whole**2, float(whole)
    for amount in cards:
        if 0 < amount < GPU:
            rest = amount / GPU
            lost = rest * mix.lost[_steps(amount)]
            waste += lost + OPEN_CARD * (rest - lost) - TOGETHER * rest**2
            usable += rest - lost
    return waste, usable


def _starved(mix: _Mix, vacancy: Vacancy, gpus: float) -> float:
    """The GPUs at risk for want of CPU or memory. Convex, so hungry pods go to rich nodes and frugal ones to poor."""
    risk = 0.0
    for free, usual in (vacancy.cpu, mix.cpu), (vacancy.memory, mix.memory):
        if usual and gpus:
            enough_for = max(0, free / usual - UNCOUNTED * len(vacancy.cards))
            risk += max(0, 1 - enough_for / (PLENTY * gpus)) ** 4
    return STARVED * gpus * risk


def _share_left(ask: Ask, vacancy: Vacancy) -> float:
    after = _after(ask, vacancy)
    return NO_ROOM if after is None else sum(after.cards) / (GPU * max(1, len(after.cards)))


def _after(ask: Ask, vacancy: Vacancy) -> Vacancy | None:
    cpu, memory = (vacancy.cpu - ask.cpu, vacancy.memory - ask.memory) if vacancy.cpu or vacancy.memory else (0, 0)
    cards = _cards_after(vacancy.cards, ask.cards)
    return None if cards is None or cpu < 0 or memory < 0 else Vacancy(cards, cpu, memory)


@lru_cache(maxsize=2**13)
def _cards_after(free: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...] | None:
    """Each amount goes to the fullest card that has room, as gpu-manager will put it."""
    cards = list(free)
    for amount in wanted:
        index = bisect_left(cards, amount)
        if index == len(cards):
            return None
        insort(cards, cards.pop(index) - amount)
    return tuple(cards)
