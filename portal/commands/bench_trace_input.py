"""The options of the benchmarks that replay a trace of jobs."""

from collections.abc import Sequence

import click

from portal.commands.replay_input import merged_policy, read_file
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Policy
from quotas.replay import trace as job_trace
from quotas.replay.jobs import Scenario

trace_option = click.option("--trace", metavar="FILE", required=True, help="Jobs as CSV, as for simulate.")
policy_option = click.option("-f", "--file", metavar="FILE", required=True, help="The policy.")
nodes_option = click.option("--nodes", metavar="SHAPE", multiple=True, required=True, help="Such as 22x8. Repeatable.")


def read(trace: str, file: str, nodes: Sequence[str]) -> tuple[Scenario, Policy]:
    shaped, policy = job_trace.read_nodes(nodes), merged_policy(Policy(), file)
    scenario = job_trace.read(
        trace, read_file(trace, job_trace.MAX_BYTES), shaped, Snapshot(PolicyIndex(policy), (), {})
    )
    for note in scenario.notes:
        click.echo(f"Note: {note}", err=True)
    return scenario, policy
