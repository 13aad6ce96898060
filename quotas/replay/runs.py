"""The worker's side of a replay."""

import time

from django.conf import settings

from quotas.common import children
from quotas.ledger import state
from quotas.policy.spec import parse_policy
from quotas.replay import past_jobs, trace
from quotas.replay import services as simulations
from quotas.replay.jobs import Scenario, SimulationError
from quotas.replay.models import Simulation
from quotas.replay.results import compare

REPORT_SECONDS = 1


class _UnwantedError(Exception):
    pass


def run_queued() -> None:
    """Each in a child process: in a thread it would slow every other task through the interpreter's lock."""
    for number in simulations.queued():
        children.call(run, number, {"GPUQUOTA_KUBECONFIG": settings.KUBECONFIG})


def run(number: int) -> None:
    if not (row := simulations.begin(number)):
        return
    next_report = 0.0

    def report(progress: float) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report:
            if not simulations.report(row, progress):
                raise _UnwantedError
            next_report = time.monotonic() + REPORT_SECONDS

    try:
        policies, starvation = map(parse_policy, (row.present, row.proposed)), settings.STARVATION_TIME.total_seconds()
        result = compare(_scenario(row), *policies, starvation=starvation, resume=row.resume, progress=report)
    except _UnwantedError:
        return
    except SimulationError as error:
        simulations.fail(row, str(error))
    except Exception:
        simulations.fail(row, "The replay met a fault. The worker's log has the details.")
        raise
    else:
        simulations.finish(row, result.model_dump(mode="json"))


def _scenario(row: Simulation) -> Scenario:
    snapshot, nodes = state.current_snapshot(), trace.read_nodes(row.node_shapes)
    if row.since and row.until:
        return past_jobs.scenario(snapshot, row.since, row.until, row.created_at, nodes)
    return trace.read(row.trace_name, bytes(row.trace), nodes, snapshot)
