"""The progress and the result of a replay, for a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from quotas.common.printing import in_gpus, table
from quotas.replay.results import LARGE_GPUS, Comparison, Figures, show_wait

STEPS = 100
HEADS = "TEAM POLICY JOBS NEVER-START UTILISATION MEDIAN-WAIT P95-WAIT EVICTIONS USEFUL-GPU-H LOST-GPU-H LARGE-P95-WAIT"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """A log gets a line for each tenth."""
    shown = 0
    with click.progressbar(length=STEPS, label=label, file=sys.stderr) as bar:

        def advance(done: float) -> None:
            nonlocal shown
            steps = int(done * STEPS)
            if not sys.stderr.isatty() and steps // 10 > shown // 10:
                click.echo(f"{steps // 10 * 10}%", err=True)
            bar.update(steps - shown)
            shown = steps

        yield advance
        advance(1)


def describe(result: Comparison, resume: bool) -> Iterator[str]:
    rows = [
        [name if side == "present" else "", side, *_cells(figures)]
        for name, *sides in [
            ("(all)", result.present.total, result.proposed.total),
            *((name or "(no team)", before, after) for name, before, after in result.teams),
        ]
        for side, figures in zip(("present", "proposed"), sides, strict=True)
    ]
    yield table(HEADS, rows)
    yield f"\nUtilisation is useful work as a share of {in_gpus(result.gpus)} over {show_wait(result.period)}."
    yield f"Large jobs have {LARGE_GPUS} GPUs or more."
    before, after = (show_wait(side.last_end) for side in (result.present, result.proposed))
    yield f"The last job ends after {before} at present, and after {after} as proposed."
    yield "An evicted job keeps its work." if resume else "An evicted job starts again from the beginning."
    yield from (f"Note: {note if note.isprintable() else repr(note)}" for note in result.notes)


def _cells(figures: Figures | None) -> list[str]:
    if not figures:
        return ["0", *"-" * 8]
    return [
        *(f"{figures.jobs:,}", f"{figures.never_start:,}", f"{figures.utilisation:.1%}"),
        *(show_wait(figures.median_wait), show_wait(figures.p95_wait), f"{figures.evictions:,}"),
        *(f"{figures.useful_gpu_hours:,.1f}", f"{figures.lost_gpu_hours:,.1f}", show_wait(figures.large_p95_wait)),
    ]
