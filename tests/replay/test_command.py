import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from portal import storage
from portal.cli import gpuquota
from quotas.replay import figures as page_figures
from quotas.replay.results import Comparison
from tests.commands.conftest import runner
from tests.world import team

POLICY = "{apiVersion: gpuquota.io/v1, kind: Policy, teams: [{name: a, quotas: [{model: any, limit: %s}]}]}"
ALONE = ("--trace", "jobs.csv", "--baseline", "now.yaml", "--nodes", "2x8")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "now.yaml").write_text(POLICY % 8)
    (tmp_path / "jobs.csv").write_text("team,submit_time,duration,gpus\na,0,3600,8\na,0,3600,8\n")
    monkeypatch.chdir(tmp_path)


def simulate(*arguments, limit=16):
    return CliRunner().invoke(gpuquota, ["simulate", "-f", "-", *arguments], input=POLICY % limit)


def test_a_trace_needs_no_portal(tmp_path):
    result = runner(tmp_path)("simulate", "-f", "-", *ALONE, stdin=POLICY % 16)
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[3:5]] == [
        "a present 2 0 50.0% 0 s 1.0 h 0 16.0 0.0 -",
        "proposed 2 0 100.0% 0 s 0 s 0 16.0 0.0 -",
    ]
    assert "100%" in result.stderr
    assert not (tmp_path / "data").exists()


def test_large_jobs_have_a_wait_of_their_own(tmp_path):
    (tmp_path / "jobs.csv").write_text("team,submit_time,duration,gpus\na,0,60,15\na,1,600,16\na,2,60,15\n")
    result = json.loads(simulate(*ALONE, "--json").stdout)
    total = result["proposed"]["total"]
    assert (total["large_p95_wait"], total["p95_wait"]) == (59, 658)
    assert simulate(*ALONE).stdout.splitlines()[2].endswith("  59 s")
    assert "95th percentile, 16+ GPUs" in labels_on_page(result)

    for side in (result["present"], result["proposed"]):  # as an older release stored it
        for figures in (side["total"], *side["teams"].values()):
            del figures["large_p95_wait"]
    assert len(labels_on_page(result)) == 5


def labels_on_page(result):
    return [pair.label for pair in page_figures.of(Comparison.model_validate(result))["totals"]]


def test_history_under_the_stored_policy(world, monkeypatch):
    monkeypatch.setattr(storage, "prepare", lambda: None)  # it would close the test's transaction
    world.start(team("a", any=8))
    start = world.clock.now
    world.running("a", 4)
    world.running("a", 4)
    world.clock.advance(600)
    result = json.loads(simulate("--json", "--from", f"{start - timedelta(days=1):%F}", limit=4).stdout)
    assert [result[side]["total"]["p95_wait"] for side in ("present", "proposed")] == [0, 600]
    assert "before --to" in simulate("--from", "2040-01-01").stderr


@pytest.mark.parametrize(
    ("arguments", "limit", "error"),
    [
        (ALONE, "many", "line 1: teams[a].quotas[0].limit"),
        ((*ALONE, "--trace", "missing.csv"), 1, "missing.csv"),
        ((*ALONE, "--from", "2030-01-01"), 1, "cannot go with --trace"),
        ((*ALONE, "--trace", "-"), 1, "Only one file"),
    ],
)
def test_bad_input(arguments, limit, error):
    result = simulate(*arguments, limit=limit)
    assert isinstance(result.exception, SystemExit)
    assert error in result.stderr
