"""Which of the nodes that can hold a pod is the best place for it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from quotas.rules.amounts import GPU

NO_ROOM = -1e9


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
    """The node's allocatable less what its GPU pods ask for. With `memory`, 0 when unknown."""
    memory: int


def rate(placement: str, ask: Ask, vacancies: Collection[Vacancy], usual: Mapping[Ask, int]) -> dict[Vacancy, float]:
    """Higher is better. `usual` counts the asks of the cluster's live GPU pods."""
    sign = 1 if placement == "spread" else -1
    left = {vacancy: cards_left(vacancy.cards, ask.cards) for vacancy in vacancies}
    return {vacancy: NO_ROOM if cards is None else sign * sum(cards) / GPU for vacancy, cards in left.items()}


def grades(ratings: Mapping[Vacancy, float]) -> dict[Vacancy, float]:
    """From 0 to 1 by rank. Only the best get more than 0.9, so they still stand alone on a scale of ten."""
    levels = sorted({rating for rating in ratings.values() if rating > NO_ROOM})
    grade = {level: 0.9 * rank / len(levels) for rank, level in enumerate(levels, start=1)}
    if levels:
        grade[levels[-1]] = 1.0
    return {vacancy: grade.get(rating, 0.0) for vacancy, rating in ratings.items()}


def cards_left(free: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...] | None:
    """Each amount goes to the fullest card that fits it, as gpu-manager will put it. None if one does not fit."""
    cards = list(free)
    for amount in wanted:
        index = next((index for index, room in enumerate(cards) if room >= amount), None)
        if index is None:
            return None
        cards[index] -= amount
        cards.sort()
    return tuple(cards)
