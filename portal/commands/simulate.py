import os
from datetime import datetime, timedelta

import click
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from portal.commands.replay_input import merged_policy, read_file
from portal.commands.replay_output import describe, progress_bar
from portal.commands.target import set_up_django
from portal.environment import seconds
from quotas.common.printing import counted
from quotas.planner.demand import Node
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Policy
from quotas.replay import trace as job_trace
from quotas.replay.jobs import Scenario, SimulationError
from quotas.replay.results import compare

DEFAULT_PERIOD = timedelta(days=30)

_MOMENT = click.DateTime(["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"])


@click.command()
@click.option("-f", "--file", metavar="FILE", required=True, help="The proposed policy, or - for standard input.")
@click.option("--trace", metavar="FILE", help="Jobs as CSV, to replay in place of the portal's history.")
@click.option("--from", "since", type=_MOMENT, metavar="TIME", help="Start of history.  [default: 30 days before --to]")
@click.option("--to", "until", type=_MOMENT, metavar="TIME", help="End of history, exclusive.  [default: now]")
@click.option("--baseline", metavar="FILE", help="A policy to stand for the present one.")
@click.option(
    "--nodes", metavar="SHAPE", multiple=True, help="In place of the cluster's: 22x8, or 4x8:a100. Repeatable."
)
@click.option("--resume", is_flag=True, help="An evicted job keeps its work. By default it starts again.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, with the charts' figures.")
def command(
    file: str,
    trace: str | None,
    since: datetime | None,
    until: datetime | None,
    baseline: str | None,
    nodes: tuple[str, ...],
    resume: bool,
    as_json: bool,
) -> None:
    """Replay history or a trace under a proposed policy, beside the present one.

    The proposal is laid over the present policy as apply would lay it, and nothing is changed. With --trace, --baseline
    and --nodes, no portal is needed.
    """
    if trace and (since or until):
        raise click.UsageError("--from and --to choose from the portal's history, and cannot go with --trace.")
    if [file, trace, baseline].count("-") > 1:
        raise click.UsageError("Only one file can come from standard input.")
    try:
        shaped = job_trace.read_nodes(nodes)
        cluster = Snapshot(PolicyIndex(Policy()), (), {}) if trace and baseline and nodes else _stored_cluster()
        present = merged_policy(Policy(), baseline) if baseline else cluster.policy_index.policy
        proposed = merged_policy(present, file)
        if trace:
            scenario = job_trace.read(trace, read_file(trace, job_trace.MAX_BYTES), shaped, cluster)
        else:
            scenario = _history(cluster, since, until, shaped)
        starvation = seconds("STARVATION_SECONDS", 600).total_seconds()
        with progress_bar(f"Replaying {counted(len(scenario.jobs), 'job')} twice") as progress:
            result = compare(scenario, present, proposed, starvation=starvation, resume=resume, progress=progress)
    except (SimulationError, ImproperlyConfigured) as error:
        raise click.ClickException(str(error)) from error
    click.echo(result.model_dump_json() if as_json else "\n".join(describe(result, resume)))


def _stored_cluster() -> Snapshot:
    """Django is set up only here, so that a laptop needs neither settings nor a database."""
    if os.environ.get("GPUQUOTA_SERVER"):
        raise click.UsageError("simulate cannot use GPUQUOTA_SERVER. Use the page, or --trace, --baseline and --nodes.")
    set_up_django()
    from portal import storage
    from quotas.ledger import state

    storage.prepare()
    return state.current_snapshot()


def _history(cluster: Snapshot, since: datetime | None, until: datetime | None, nodes: list[Node]) -> Scenario:
    from quotas.ledger import state
    from quotas.replay import past_jobs

    def aware(moment: datetime) -> datetime:
        return moment if moment.tzinfo else timezone.make_aware(moment)

    now = state.now()
    until = min(aware(until), now) if until else now
    since = aware(since) if since else until - DEFAULT_PERIOD
    if since >= until:
        raise click.UsageError("--from must be in the past, and before --to.")
    return past_jobs.scenario(cluster, since, until, now, nodes)
