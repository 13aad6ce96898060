import time

import click

from portal.commands.replay_output import describe, progress_bar
from quotas.bench import simulation
from quotas.replay.results import compare

STARVATION_SECONDS = 600


@click.command()
@click.option("--jobs", type=click.IntRange(1, 500_000), default=50_000, show_default=True)
@click.option("--teams", type=click.IntRange(1, 1000), default=16, show_default=True)
@click.option("--nodes-each", type=click.IntRange(4, 20), default=8, show_default=True, help="Of 8 GPUs, for a team.")
@click.option("--load", type=click.FloatRange(0.01, 2), default=0.75, show_default=True, help="Work over capacity.")
@click.option("--shared-limit", is_flag=True, help="Put all teams under one parent, whose limit is the cluster.")
def simulate(jobs: int, teams: int, nodes_each: int, load: float, shared_limit: bool) -> None:
    """Time the replay of a made-up month, under fixed quotas and under lending with reclaim."""
    scenario = simulation.month(jobs, teams, nodes_each, load)
    fixed = simulation.policy(teams, nodes_each, lending=False)
    lending = simulation.policy(teams, nodes_each, lending=True, shared_limit=shared_limit)
    started = time.process_time()
    with progress_bar(f"Replaying {jobs:,} jobs twice") as progress:
        result = compare(scenario, fixed, lending, starvation=STARVATION_SECONDS, progress=progress)
    click.echo("\n".join([*describe(result, resume=False), f"CPU time: {time.process_time() - started:.1f} s"]))
