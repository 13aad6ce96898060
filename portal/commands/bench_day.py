import math
from collections.abc import Iterator
from typing import BinaryIO

import click
import msgspec
from django.conf import settings

from portal.commands import bench_trace_input as given
from portal.commands.replay_output import progress_bar
from quotas.bench.day import real
from quotas.bench.day.agreement import CLOSE, Fates, agreement, fates, queued_on_any, shaken, summary
from quotas.bench.day.excerpt import Excerpt, cut
from quotas.common.printing import table
from quotas.kube.client import ClusterError
from quotas.replay.jobs import SimulationError
from quotas.replay.results import HOUR, percentile, show_wait
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.workspace import workspace

COMPLAINTS_SHOWN = 10


@click.command()
@given.trace_option
@given.policy_option
@given.nodes_option
@click.option(
    "--day", "number", type=click.IntRange(0), help="From 0, at the first job.  [default: the most contended]"
)
@click.option("--hours", type=click.FloatRange(0.01, 24), default=24, show_default=True, help="From the day's start.")
@click.option("--speed", type=click.FloatRange(1, 3600), default=300, show_default=True, help="Times the trace's own.")
@click.option("--gate", is_flag=True, help="With the webhooks, so that pods wait at the scheduling gate.")
def day(
    trace: str, file: str, nodes: tuple[str, ...], number: int | None, hours: float, speed: float, gate: bool
) -> None:
    """Run one day of a trace, sped up, through the real scheduler and the portal, and compare it with its replay."""
    if math.isnan(hours + speed):
        raise click.UsageError("--hours and --speed must be numbers.")
    try:
        scenario, policy = given.read(trace, file, nodes)
        click.echo("Replaying the trace, for the state at the day's start...", err=True)
        excerpt = cut(scenario, policy, settings.STARVATION_TIME.total_seconds(), number, hours * HOUR, speed)
        running = len(excerpt.scenario.under_way)
        click.echo(
            f"Day {excerpt.day}, {hours:g} h at {speed:g} times its speed, {'with' if gate else 'without'} the gate: "
            f"{running:,} jobs run at its start, and {len(excerpt.scenario.jobs) - running:,} wait or arrive."
        )
        with workspace("bench") as directory, progress_bar(f"Running for {excerpt.seconds / speed:.0f} s") as progress:
            played = real.play(directory, excerpt, gate=gate, progress=progress)
    except (SimulationError, SandboxError, ClusterError) as error:
        raise click.ClickException(str(error)) from error
    runs = {"replay": excerpt.replayed(), "shaken": excerpt.replayed(shaken(excerpt))}
    sides = {name: fates(run.stretches, excerpt.seconds) for name, run in (runs | {"real": played}).items()}
    click.echo("\n".join(_describe(excerpt, sides)))
    late = [percentile(sorted(played.delays), rank) or 0 for rank in (50, 95)]
    click.echo(
        f"Pods were created and ended late by {late[0]:.2f} real seconds at the median, and {late[1]:.2f} at p95."
    )
    click.echo(f"Warnings and errors in the portal's log: {len(played.complaints):,}")
    for line in played.complaints[:COMPLAINTS_SHOWN]:
        click.echo(f"  {line}")


@click.command(hidden=True)
@click.argument("ages", type=click.File("rb"))
def backdate(ages: BinaryIO) -> None:
    """A process has one database, so `day` writes to that of the portal under test through this."""
    try:
        click.echo(real.backdate(msgspec.json.decode(ages.read(), type=dict[str, float])))
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


def _describe(excerpt: Excerpt, sides: dict[str, Fates]) -> Iterator[str]:
    jobs, speed = queued_on_any(*sides.values()), excerpt.speed
    names = {team.namespaces[0]: team.name for team in excerpt.policy.teams}
    teams: dict[str, set[int]] = {}
    for job in jobs:
        teams.setdefault(names.get(excerpt.scenario.jobs[job].owner, "(no team)"), set()).add(job)
    rows = [
        [team if side == "replay" else "", side, *_cells(sides[side], members)]
        for team, members in [("(all)", jobs), *sorted(teams.items())]
        for side in ("replay", "real", "shaken")[: 3 if members is jobs else 2]
    ]
    yield "\n" + table("TEAM SIDE JOBS MEDIAN-WAIT MEAN-WAIT P95-WAIT EVICTIONS LOST-GPU-H", rows)

    waited = {job for job in jobs if job in sides["replay"] and sides["replay"][job].wait}
    within = " ".join(f"WITHIN-{show_wait(most * speed).replace(' ', '').upper()}" for most in CLOSE)
    rows = [
        [side, label, *_agreement_cells(sides["replay"], sides[side], members, speed)]
        for side in ("real", "shaken")
        for label, members in (("all", jobs), ("waiting", waited))
    ]
    yield "\nJob by job, against the replay:"
    yield table(f"SIDE OF JOBS MEDIAN-DIFF P95-DIFF {within} CORRELATION EVICTED-BOTH ONLY-REPLAY ONLY-SIDE", rows)
    yield f"\nWaits are in the trace's time, and are cut at the end. One real second is {show_wait(speed)}."
    yield "Shaken is the replay with each job up to a real second late. Waiting jobs are those that wait in the replay."


def _cells(side: Fates, jobs: set[int]) -> list[str]:
    found = summary(side, jobs)
    waits = map(show_wait, (found.median_wait, found.mean_wait, found.p95_wait))
    return [f"{found.jobs:,}", *waits, f"{found.evictions:,}", f"{found.lost_gpu_hours:,.1f}"]


def _agreement_cells(first: Fates, second: Fates, jobs: set[int], speed: float) -> list[str]:
    found = agreement(first, second, jobs, speed)
    return [
        *(f"{found.jobs:,}", show_wait(found.median_difference), show_wait(found.p95_difference)),
        *(f"{share:.0%}" if jobs else "-" for share in found.close),
        "-" if found.correlation is None else f"{found.correlation:.2f}",
        *(f"{count:,}" for count in found.evicted),
    ]
