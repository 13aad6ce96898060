import pytest
from click.testing import CliRunner

from portal.cli import gpuquota
from quotas.bench import estimates
from quotas.bench.estimates import Accuracy, Forecast
from quotas.planner.expected_start import Estimate


@pytest.fixture
def bench(tmp_path):
    """Three jobs of 100 s make the history. Then one waits behind a job that takes 150 s."""
    rows = ["a,0,100,8", "a,200,100,8", "a,400,100,8", "a,600,150,8", "a,650,100,8"]
    (tmp_path / "jobs.csv").write_text("\n".join(["team,submit_time,duration,gpus", *rows]))
    policy = "{apiVersion: gpuquota.io/v1, kind: Policy, teams: [{name: a, quotas: [{model: any, limit: 8}]}]}"
    command = ["bench", "estimates", "--trace", str(tmp_path / "jobs.csv"), "-f", "-", "--nodes=1x8"]
    return lambda *options: CliRunner().invoke(gpuquota, [*command, *options], input=policy)


@pytest.mark.parametrize(("source", "error", "within"), [("history", "50 s", "0%"), ("declared", "0 s", "100%")])
def test_the_error_of_each_source(bench, source, error, within):
    lines = [" ".join(line.split()) for line in bench("--only", source).stdout.splitlines()]
    assert {"Sampled 1", f"Absolute error, median {error}", f"Started within the range {within}"} <= set(lines)


def test_a_look_that_changes_the_replay_is_a_fault(bench, monkeypatch):
    monkeypatch.setattr(estimates, "expected_start", lambda cluster, job, now: cluster.dequeue(job))
    assert "changed the replay" in bench().stderr


def test_jobs_without_an_estimate_have_no_error():
    made = [
        Forecast(0, None, 5),
        Forecast(0, None, 7),
        Forecast(10, Estimate(20, 30, None), 110),
        Forecast(0, Estimate(1, 2, 3), 4),
    ]
    assert estimates.accuracy(made) == Accuracy(4, 0.5, 5, 2, 80, 0.5, 0.5, 0.5)
