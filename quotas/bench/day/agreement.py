"""What each side made of the day, and how closely two sides agree."""

import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from statistics import StatisticsError, correlation, fmean
from typing import NamedTuple

from quotas.bench.day.excerpt import Excerpt
from quotas.planner.amounts import GPU
from quotas.replay.jobs import Scenario, Stretch
from quotas.replay.results import HOUR, percentile

CLOSE = (1, 5)  # real seconds, within which two waits are counted as alike


class Fate(NamedTuple):
    """Of one job within the day."""

    wait: float = 0
    evictions: int = 0
    lost_gpu_hours: float = 0
    queued: bool = False  # otherwise it ran from before the day and was never evicted, so it has no wait to compare


Fates = Mapping[int, Fate]


class Summary(NamedTuple):
    jobs: int
    median_wait: float | None
    mean_wait: float | None
    p95_wait: float | None
    evictions: int
    lost_gpu_hours: float


class Agreement(NamedTuple):
    jobs: int
    median_difference: float | None
    p95_difference: float | None
    close: list[float]  # the share of jobs, for each of `CLOSE`
    correlation: float | None  # of the waits
    evicted: tuple[int, int, int]  # on both sides, only on the first, only on the second


def fates(stretches: Iterable[Stretch], seconds: float) -> Fates:
    """A wait that is not over at the end is cut there, and an eviction after it does not count."""
    found: dict[int, Fate] = {}
    for stretch in stretches:
        if stretch.queued < seconds:
            old, evicted = found.get(stretch.job, Fate()), stretch.evicted and stretch.ended < seconds
            found[stretch.job] = Fate(
                old.wait + min(stretch.started, seconds) - stretch.queued,
                old.evictions + evicted,
                old.lost_gpu_hours + evicted * stretch.amount / GPU * (stretch.ended - stretch.started) / HOUR,
                old.queued or stretch.queued >= 0,
            )
    return found


def queued_on_any(*sides: Fates) -> set[int]:
    return {job for side in sides for job, fate in side.items() if fate.queued}


def summary(side: Fates, jobs: Collection[int]) -> Summary:
    mine = [side.get(job, Fate()) for job in jobs]
    waits = sorted(fate.wait for fate in mine)
    return Summary(
        len(waits),
        percentile(waits, 50),
        fmean(waits) if waits else None,
        percentile(waits, 95),
        sum(fate.evictions for fate in mine),
        sum(fate.lost_gpu_hours for fate in mine),
    )


def agreement(first: Fates, second: Fates, jobs: Collection[int], speed: float) -> Agreement:
    pairs = [(first.get(job, Fate()), second.get(job, Fate())) for job in jobs]
    differences = sorted(abs(one.wait - other.wait) for one, other in pairs)
    evicted = [(bool(one.evictions), bool(other.evictions)) for one, other in pairs]
    try:
        alike = correlation([one.wait for one, _ in pairs], [other.wait for _, other in pairs])
    except StatisticsError:  # too few jobs, or all waits on one side are the same
        alike = None
    return Agreement(
        len(pairs),
        percentile(differences, 50),
        percentile(differences, 95),
        [sum(it <= most * speed for it in differences) / max(1, len(pairs)) for most in CLOSE],
        alike,
        (evicted.count((True, True)), evicted.count((True, False)), evicted.count((False, True))),
    )


def shaken(excerpt: Excerpt) -> Scenario:
    """With each job up to a real second late. Its replay shows how much a day's course hangs on such trifles."""
    chance, scenario = random.Random(1), excerpt.scenario
    jobs = [
        job if index in scenario.under_way else job._replace(arrival=job.arrival + chance.random() * excerpt.speed)
        for index, job in enumerate(scenario.jobs)
    ]
    return replace(scenario, jobs=jobs)
