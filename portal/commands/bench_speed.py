import math
import os
import time
from contextlib import closing

import click

from portal import servers, storage
from quotas.bench import crowd
from quotas.bench.speed import filtering, measures
from quotas.bench.speed.figures import Row
from quotas.kube.client import ClusterError
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.workspace import workspace

COLUMNS = "{:<66}{:>9}{:>9} {:<7}{:>6} {:<12}{:>8}{:>8}  {}"


@click.command()
@click.option("--only", type=click.Choice(measures.NAMES), multiple=True, help="Run this measure. May be repeated.")
@click.option("--rounds", type=click.IntRange(1, 50), default=3, show_default=True, help="Turns for each side.")
@click.option(
    "--scale", type=click.FloatRange(0.001, 1), default=1, show_default=True, help="Shrinks nodes, pods and teams."
)
def speed(only: tuple[str, ...], rounds: int, scale: float) -> None:
    """Compare scheduling with and without the portal, on real control planes and PostgreSQL.

    Exits with status 1 if a measure did not measure the real thing. A missed goal is only shown.
    """
    if math.isnan(scale):
        raise click.BadParameter("nan is not a number.", param_hint="'--scale'")
    click.echo(f"Scale {scale:g}, {rounds} round(s), {os.cpu_count()} cores. The goals are meant for scale 1.\n")
    click.echo(COLUMNS.format("Measure", "Figure", "Against", "", "Ratio", "By round", "Must", "Aim", "").rstrip())
    started = time.monotonic()
    try:
        with (
            workspace("bench") as directory,
            closing(measures.run(directory, only or measures.NAMES, scale, rounds)) as results,
        ):
            for name, rows in results:
                click.echo(f"{name} (done at {time.monotonic() - started:.0f} s)")
                click.echo("\n".join(map(_line, rows)))
    except (SandboxError, ClusterError) as error:
        raise click.ClickException(str(error)) from error


@click.command("fill-running", hidden=True)
@click.argument("size", type=int, nargs=3)
def fill(size: tuple[int, int, int]) -> None:
    """A process has one database, so `speed` fills that of the portal under test through this."""
    storage.prepare()
    if crowd.would_overwrite():
        raise click.ClickException("the database is not empty")
    filtering.fill(crowd.Size(*size))


@click.command("stand-ins", hidden=True)
@click.option("--port", type=servers.PORT, required=True)
def stand_ins(port: int) -> None:
    """The scheduler API's own command line. Of two settings modules, gunicorn takes the last."""
    command = servers.scheduler_api(servers.LOOPBACK, port)
    servers.become([*command, "--env=DJANGO_SETTINGS_MODULE=portal.stand_in_settings"])


def _line(row: Row) -> str:
    against, ratio = ("", "") if row.baseline is None else (f"{row.baseline:,.2f}", f"{row.value:.2f}")
    spread = f"{min(row.ratios):.2f}-{max(row.ratios):.2f}" if len(row.ratios) > 1 else ""
    goals = ["", "", ""]
    if goal := row.goal:
        sign = ">=" if goal.more_is_better else "<="
        goals = [f"{sign} {goal.must:g}", f"{sign} {goal.aim:g}", goal.verdict(row.value)]
    return COLUMNS.format(f"  {row.label}", f"{row.figure:,.2f}", against, row.unit, ratio, spread, *goals).rstrip()
