"""When a waiting job may start: the planner with the clock moved on, under several guesses of when jobs will end."""

import math
from typing import NamedTuple
from zlib import crc32

from quotas.planner.cluster import Cluster
from quotas.planner.jobs import Job, Run
from quotas.planner.timeline import Timeline

GUESSES = 7
MOST_STEPS = 1000  # of one guess; a job that is further back than that gets no estimate


class Estimate(NamedTuple):
    earliest: float
    likely: float
    latest: float | None  # None if it did not start in some of the guesses


def expected_start(cluster: Cluster, job: Job, now: float) -> Estimate | None:
    """If no more jobs come. None if it cannot be told. The cluster is left as it was."""
    if not cluster.queue_of[job].prospects.ways:
        return None
    starts: list[float] = []
    for guess in range(GUESSES):
        with cluster.trial():
            starts.append(_start(cluster, job, now, guess))
        if starts.count(math.inf) > GUESSES // 2:
            return None
    starts.sort()
    return Estimate(starts[0], starts[GUESSES // 2], starts[-1] if starts[-1] < math.inf else None)


def _start(cluster: Cluster, job: Job, now: float, guess: int) -> float:
    def end_of(run: Run) -> float | None:
        """Each run goes through all its quantiles, in an order of its own that stays the same from call to call."""
        if run in cluster.leaving:
            return now
        mark = crc32(run.key.encode())
        step = 1 + mark % (GUESSES - 1)
        quantile = ((mark // GUESSES + guess * step) % GUESSES + mark / 2**32) / GUESSES
        return cluster.run_times.end_of(run, max(now, run.started), quantile)

    timeline = Timeline(cluster, now, end_of)
    for _ in range(MOST_STEPS):
        if (at := timeline.next_event) == math.inf:
            break
        for _ in timeline.move_to(at):
            pass
        if any(start.job.key == job.key for start in timeline.plan()):
            return at
    return math.inf
