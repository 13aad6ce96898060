"""Fitting shares of GPUs card by card, as gpu-manager will place them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from quotas.planner.demand import Requests, Share
from quotas.planner.resources import VCUDA_CORE, VCUDA_MEMORY

CORES = 100  # of one card
MAX_CARDS = 256  # on one node


class Part(NamedTuple):
    """What a pod has of one card."""

    card: int
    cores: int
    memory: int


Free = tuple[Share, ...]
"""What is free of each card of a node, by index."""


def free_cards(allocatable: Requests, taken: Iterable[Sequence[int]]) -> Free:
    count = min(allocatable.get(VCUDA_CORE, 0) // CORES, MAX_CARDS)
    free = [Share(CORES, allocatable.get(VCUDA_MEMORY, 0) // count) for _ in range(count)]
    for part in taken:
        _take(free, Part(*part))
    return tuple(free)


def is_valid(share: Share) -> bool:
    return share.cores < CORES or share.cores % CORES == 0


def fit(free: Free, shares: Iterable[Share], named: Sequence[Sequence[int]] = ()) -> list[Part] | None:
    """Each container takes the fullest card that has room, or whole free cards.

    gpu-manager fails a share for which an annotation names another card than it would choose itself.
    """
    left, parts = list(free), []
    for position, share in enumerate(shares):
        chosen = _choose(left, share)
        wanted = list(named[position]) if position < len(named) and share.cores < CORES else []
        if not chosen or (wanted and wanted != chosen):
            return None
        parts += _give(left, share, chosen)
    return parts


def seat(free: Free, shares: Iterable[Share], named: Sequence[Sequence[int]] = ()) -> list[Part]:
    """A pod that is bound is somewhere: where its annotations say, else where it fits, else the emptiest."""
    left, parts = list(free), []
    for position, share in enumerate(shares):
        stated = [card for card in named[position] if card < len(left)] if position < len(named) else []
        emptiest = sorted(range(len(left)), key=left.__getitem__, reverse=True)[: _count(share)]
        parts += _give(left, share, stated if len(set(stated)) == _count(share) else _choose(left, share) or emptiest)
    return parts


def _choose(free: list[Share], share: Share) -> list[int]:
    cores, memory = (CORES, 0) if share.cores >= CORES else share
    roomy = [card for card, left in enumerate(free) if left.cores >= cores and left.memory >= memory]
    return sorted(roomy, key=free.__getitem__)[: _count(share)] if len(roomy) >= _count(share) else []


def _give(free: list[Share], share: Share, cards: list[int]) -> list[Part]:
    parts = [Part(card, CORES, free[card].memory) if share.cores >= CORES else Part(card, *share) for card in cards]
    for part in parts:
        _take(free, part)
    return parts


def _take(free: list[Share], part: Part) -> None:
    if part.card < len(free):
        cores, memory = free[part.card]
        free[part.card] = Share(max(0, cores - part.cores), max(0, memory - part.memory))


def _count(share: Share) -> int:
    return max(1, share.cores // CORES)
