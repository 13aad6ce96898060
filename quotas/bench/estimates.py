"""How far the expected start of a waiting job is from its start, in a replay."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from quotas.planner.cluster import Cluster
from quotas.planner.expected_start import Estimate, expected_start
from quotas.planner.jobs import Job
from quotas.policy.spec import Policy
from quotas.replay.engine import replay
from quotas.replay.jobs import Scenario, SimulationError
from quotas.replay.results import percentile

ROUNDING = 1e-3  # seconds by which a start may miss its range


class Forecast(NamedTuple):
    asked_at: float
    estimate: Estimate | None
    started: float  # for the first time


class Accuracy(NamedTuple):
    """From `median_error` on, of the jobs that got an estimate. Times are in seconds."""

    sampled: int
    with_estimate: float | None
    median_wait: float | None
    median_error: float | None
    p90_error: float | None
    median_relative_error: float | None
    within_range: float | None
    open_ended: float | None  # the range has no end, so any late start is within it


def with_declared_times(scenario: Scenario, *, declared: bool) -> Scenario:
    """Either every job declares its true duration, or none declares any."""
    return replace(scenario, jobs=[job._replace(max_run=job.duration if declared else None) for job in scenario.jobs])


def forecasts(
    scenario: Scenario, policy: Policy, starvation: float, sample: int, seed: int
) -> tuple[list[Forecast], int]:
    """For a sample of the jobs that wait on arrival, and how many do. A first replay, without estimates, finds them."""
    waiters: list[int] = []
    unwatched = replay(scenario, policy, starvation=starvation, onlooker=lambda _, job, __: waiters.append(job.serial))
    chosen = set(random.Random(seed).sample(waiters, min(sample, len(waiters))))
    asked: dict[int, tuple[float, Estimate | None]] = {}

    def look(cluster: Cluster, job: Job, now: float) -> None:
        if job.serial in chosen:
            asked[job.serial] = now, expected_start(cluster, job, now)

    if replay(scenario, policy, starvation=starvation, onlooker=look) != unwatched:
        raise SimulationError("Asking for expected starts changed the replay, which is a fault in the planner.")
    starts = {stretch.job: stretch.started for stretch in reversed(unwatched.stretches)}
    return [Forecast(*asked[job], starts.get(job, math.inf)) for job in asked], len(waiters)


def accuracy(made: Sequence[Forecast]) -> Accuracy:
    told = [(estimate, started, started - at) for at, estimate, started in made if estimate]
    errors = sorted(abs(estimate.likely - started) for estimate, started, _ in told)
    relative = sorted(abs(estimate.likely - started) / wait for estimate, started, wait in told if 0 < wait < math.inf)
    return Accuracy(
        sampled=len(made),
        with_estimate=_share([bool(forecast.estimate) for forecast in made]),
        median_wait=percentile(sorted(forecast.started - forecast.asked_at for forecast in made), 50),
        median_error=percentile(errors, 50),
        p90_error=percentile(errors, 90),
        median_relative_error=percentile(relative, 50),
        within_range=_share([_is_within(estimate, started) for estimate, started, _ in told]),
        open_ended=_share([estimate.latest is None for estimate, _, _ in told]),
    )


def _is_within(estimate: Estimate, started: float) -> bool:
    return estimate.earliest - ROUNDING <= started and (
        estimate.latest is None or started <= estimate.latest + ROUNDING
    )


def _share(answers: Sequence[bool]) -> float | None:
    return sum(answers) / len(answers) if answers else None
