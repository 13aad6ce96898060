"""The timeline: for each model, a bar for the jobs that end next and for those that start next."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils.safestring import SafeString

from portal.pages.graphics import hue, rects, svg
from quotas.access.rules import Viewer
from quotas.queue.jobs import RUNNING, STARTING, Job
from quotas.queue.queries import JobView, Queue, view_of

MOST_BARS = 8  # of one model: so many jobs that have their GPUs, and so many that are expected
PARTS = 4  # of the axis
STEPS = tuple(timedelta(minutes=minutes) for minutes in (5, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 43_200))
SCALE = 1000
THINNEST = 6  # of that scale, so that a short job is seen


@dataclass(frozen=True)
class Bar:
    job: JobView
    amount: int  # of this model
    is_expected: bool
    drawing: SafeString


@dataclass(frozen=True)
class Lane:
    model: str
    bars: list[Bar]
    more_running: int
    more_expected: int


@dataclass(frozen=True)
class Timeline:
    ticks: list[datetime]  # after the present, at even steps
    has_days: bool
    lanes: list[Lane]


def timeline(viewer: Viewer, queue: Queue) -> Timeline:
    present, expected = defaultdict[str, list[Job]](list), defaultdict[str, list[Job]](list)
    for job in queue.jobs:
        if (has_gpus := _has_gpus(job)) or job.start:
            for model in job.amounts:
                (present if has_gpus else expected)[model].append(job)
    shown = {
        model: [
            *sorted(present[model], key=lambda job: (not job.end, job.end or queue.now))[:MOST_BARS],
            *sorted(expected[model], key=lambda job: job.start or queue.now)[:MOST_BARS],
        ]
        for model in sorted({*present, *expected})
    }
    step = _step(queue.now, [job for jobs in shown.values() for job in jobs])
    lanes = [
        Lane(
            model,
            [_bar(view_of(viewer, job), job, model, queue.now, PARTS * step) for job in jobs],
            max(0, len(present[model]) - MOST_BARS),
            max(0, len(expected[model]) - MOST_BARS),
        )
        for model, jobs in shown.items()
    ]
    return Timeline([queue.now + step * part for part in range(1, PARTS)], step >= timedelta(hours=6), lanes)


def _has_gpus(job: Job) -> bool:
    return job.state in (RUNNING, STARTING) or job.started_at is not None


def _step(now: datetime, jobs: list[Job]) -> timedelta:
    """The starts are what people look for, so one job that runs for weeks must not squeeze them into a corner."""
    last_start = max((job.start - now for job in jobs if job.start), default=timedelta())
    last_end = max((job.end - now for job in jobs if job.end), default=timedelta())
    span = max(last_start * 1.25, min(last_end, last_start * 3) if last_start > STEPS[0] else last_end)
    return next((step for step in STEPS if PARTS * step >= span), STEPS[-1])


def _bar(view: JobView, job: Job, model: str, now: datetime, span: timedelta) -> Bar:
    def position(moment: datetime) -> int:
        return min(SCALE, max(0, round(SCALE * ((moment - now) / span))))

    is_expected = not _has_gpus(job)
    left = min(position(job.start), SCALE - THINNEST) if is_expected and job.start else 0
    right = max(position(job.end), left + THINNEST) if job.end else SCALE
    classes = [hue(None if view.hidden else view.team), "expected" * is_expected, "endless" * (not job.end)]
    drawing = svg("span", rects([(" ".join(filter(None, classes)), left, right)], SCALE))
    return Bar(view, job.amounts[model], is_expected, drawing)
