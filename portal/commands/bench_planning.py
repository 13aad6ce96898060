from collections.abc import Sequence
from itertools import islice
from statistics import fmean, median

import click
import msgspec

from portal import storage
from quotas.bench import crowd
from quotas.bench.planning import live, pure
from quotas.bench.planning.mix import BLOCK, STARVATION_SECONDS, Sample
from quotas.bench.speed.figures import Goal, percentile
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.portal import Portal
from quotas.sandbox.workspace import workspace

GOAL = Goal(3, 1.5)
SIZE = click.IntRange(100, 20_000)
ENDS = click.IntRange(1, 1000)
WARM_UP = 5  # ends that are not counted


@click.command()
@click.option("--sizes", type=(SIZE, SIZE), default=(500, 5000), show_default=True, help="Nodes, and as many waiting.")
@click.option("--ends", type=ENDS, default=80, show_default=True, help="Pods that end, one by one, at each size.")
@click.option("--only", type=click.Choice(["planner", "live"]))
def planning(sizes: tuple[int, int], ends: int, only: str | None) -> None:
    """Compare the CPU time of planning after one pod ends, on a small and a large full cluster."""
    if sizes[0] >= sizes[1] or any(size % BLOCK for size in sizes):
        raise click.BadParameter(f"give two multiples of {BLOCK}, the smaller first", param_hint="--sizes")
    click.echo(f"{'Nodes, and waiting jobs':<40}{sizes[0]:>9,}{sizes[1]:>9,}{'Ratio':>8}")
    if only != "live":
        # In turns, since a machine's speed drifts.
        pairs = list(islice(zip(*map(pure.samples, sizes), strict=False), WARM_UP, WARM_UP + ends))
        _report("The planner alone", *zip(*pairs, strict=True))
    if only != "planner":
        try:
            _report("The whole live path", *(_play(size, ends) for size in sizes))
        except SandboxError as error:
            raise click.ClickException(str(error)) from error


@click.command("play-ends", hidden=True)
@click.argument("size", type=SIZE)
@click.argument("ends", type=ENDS)
def play_ends(size: int, ends: int) -> None:
    """A process has one database, so `planning` plays on that of the portal under test through this."""
    storage.prepare()
    if crowd.would_overwrite():
        raise click.ClickException("the database is not empty")
    click.echo(msgspec.json.encode(list(islice(live.samples(size), WARM_UP, WARM_UP + ends))))


def _play(size: int, ends: int) -> list[Sample]:
    with workspace("bench") as directory:
        portal = Portal(directory, directory / "no-cluster", {"GPUQUOTA_STARVATION_SECONDS": str(STARVATION_SECONDS)})
        return msgspec.json.decode(portal.output("bench", "play-ends", str(size), str(ends)), type=list[Sample])


def _report(title: str, *sides: Sequence[Sample]) -> None:
    click.echo(title)
    for label, summary in (("median", median), ("95th percentile", percentile(95))):
        small, large = (summary([sample.seconds * 1000 for sample in side]) for side in sides)
        goal = f"  {GOAL.verdict(large / small)} (Must {GOAL.must:g}, Aim {GOAL.aim:g})" if label == "median" else ""
        click.echo(f"  {f'ms of CPU, {label}':<38}{small:>9.2f}{large:>9.2f}{large / small:>8.2f}{goal}")
    click.echo(f"  {'ends':<38}" + "".join(f"{len(side):>9,}" for side in sides))
    for label, field in (
        ("with room reserved", "has_reserved_room"),
        ("that start a job", "starts"),
        ("that begin a reclaim", "evictions"),
    ):
        shares = (fmean(bool(getattr(sample, field)) for sample in side) for side in sides)
        click.echo(f"    {label:<36}" + "".join(f"{share:>9.0%}" for share in shares))
