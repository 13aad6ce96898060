import click
from django.conf import settings

from portal.commands import bench_trace_input as given
from quotas.bench.estimates import Accuracy, accuracy, forecasts, with_declared_times
from quotas.replay.jobs import SimulationError
from quotas.replay.results import show_wait

SOURCES = {"history": False, "declared": True}


@click.command()
@given.trace_option
@given.policy_option
@given.nodes_option
@click.option("--sample", type=click.IntRange(1), default=300, show_default=True, help="Waiting jobs to ask about.")
@click.option("--seed", type=int, default=1, show_default=True, help="Chooses the sample.")
@click.option("--only", type=click.Choice(list(SOURCES)), help="Where the run times come from.")
def estimates(trace: str, file: str, nodes: tuple[str, ...], sample: int, seed: int, only: str | None) -> None:
    """Compare the expected start of waiting jobs with their start, in a replay of a trace.

    Once no job declares a run time, and once each declares its true one. Exits with status 1 if asking for an expected
    start changes the replay.
    """
    starvation = settings.STARVATION_TIME.total_seconds()
    try:
        scenario, policy = given.read(trace, file, nodes)
        for source in [only] if only else SOURCES:
            click.echo(f"From {'declared run times' if SOURCES[source] else 'history alone'}")
            jobs = with_declared_times(scenario, declared=SOURCES[source])
            made, waiters = forecasts(jobs, policy, starvation, sample, seed)
            _report(accuracy(made), waiters)
    except SimulationError as error:
        raise click.ClickException(str(error)) from error
    click.echo("Asking did not change the replay.")


def _report(found: Accuracy, waiters: int) -> None:
    for label, value in (
        ("Jobs that waited on arrival", f"{waiters:,}"),
        ("Sampled", f"{found.sampled:,}"),
        ("Their median wait", show_wait(found.median_wait)),
        ("With an estimate", _percent(found.with_estimate)),
        ("Absolute error, median", show_wait(found.median_error)),
        ("Absolute error, 90th percentile", show_wait(found.p90_error)),
        ("Error relative to the wait, median", _percent(found.median_relative_error)),
        ("Started within the range", _percent(found.within_range)),
        ("Ranges without an end", _percent(found.open_ended)),
    ):
        click.echo(f"  {label:<36}{value:>10}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
