import re
import sqlite3
from contextlib import closing

import pytest

from quotas.sandbox.portal import Portal


@pytest.fixture
def bench(tmp_path):
    nodes, pods = tmp_path / "nodes.csv", tmp_path / "pods.csv"
    node_rows = [f"node-{number},64000,262144,8,{'G2' if number < 3 else 'T4'}" for number in range(5)]
    pod_rows = [f"pod-{number},1000,1024,{number % 7 > 0:d},{'' if number % 3 else 'T4'}" for number in range(80)]
    nodes.write_text("\n".join(["sn,cpu_milli,memory_mib,gpu,model", *node_rows]))
    pods.write_text("\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_spec", *pod_rows, "huge,99000,1024,1,"]))
    user = Portal(tmp_path / "user", tmp_path / "no-kubeconfig")
    return lambda *options: user.run("bench", "trace", "--nodes", nodes, "--pods", pods, *options)


def test_a_small_trace_is_placed_within_limits_that_bite(bench):
    result = bench()
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"^ok ", result.stdout, re.MULTILINE)) == 4
    assert re.search(r"^research +any +24 +24$", result.stdout, re.MULTILINE)
    assert "Waiting for quota" in result.stdout
    assert "Waiting for a node" in result.stdout


def test_shares_are_placed_card_by_card(bench, tmp_path):
    # No two of these fit one card, so the 16 T4 cards hold 16, where adding up each node's cores would allow 26.
    rows = [f"pod-{number},1000,1024,1,600,T4" for number in range(40)]
    rows += [f"whole-{number},1000,1024,2,1000,G2" for number in range(4)]
    (tmp_path / "pods.csv").write_text("\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec", *rows]))
    result = bench()
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Bound: 20 pods" in result.stdout
    assert "Waiting for a card: 24" in result.stdout


def test_a_database_in_use_is_left_alone(bench, tmp_path):
    path = tmp_path / "precious.sqlite3"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE precious (id INTEGER)")
        result = bench("--database-url", f"sqlite:///{path}")
        assert database.execute("SELECT name FROM sqlite_master").fetchall() == [("precious",)]
    assert result.returncode == 1
    assert "Give an empty one" in result.stderr


def test_the_speed_benchmark_measures_the_real_thing(tmp_path):
    user = Portal(tmp_path, tmp_path / "no-kubeconfig")
    result = user.run("bench", "speed", "--scale=0.01", "--rounds=1", "--only=whole-nodes", "--only=woken")
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^  Filter, 10 whole nodes .* ms ", result.stdout, re.MULTILINE)
    assert re.search(r"^  Pods woken / pods that then bind +\d+\.00 +2\.00 pods", result.stdout, re.MULTILINE)


def test_a_day_through_the_real_scheduler_goes_as_its_replay(tmp_path):
    # A borrower's gang runs from the day before. Its owner's gang takes the nodes back, and gives them up again.
    rows = ["borrower,0,90000,16", "owner,86550,360,16"]
    (tmp_path / "jobs.csv").write_text("\n".join(["team,submit_time_s,duration,gpus", *rows]))
    (tmp_path / "policy.yaml").write_text(
        "{apiVersion: gpuquota.io/v1, kind: Policy, settings: {reclaim: true},"
        " teams: [{name: owner, quotas: [{model: any, guaranteed: 16}]}, {name: borrower, quotas: [{model: any}]}]}"
    )
    files = ("--trace", tmp_path / "jobs.csv", "-f", tmp_path / "policy.yaml", "--nodes=2x8")
    result = Portal(tmp_path / "user", tmp_path / "no-kubeconfig").run("bench", "day", *files, "--hours=0.75")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 jobs run at its start, and 1 wait or arrive" in result.stdout
    assert re.search(r"^\(all\) +replay +2 +2.5 min +4.2 min +6.0 min +1 +385.3$", result.stdout, re.MULTILINE)
    # The borrower's second wait is the longest. At 42 minutes it would have been cut, and so never have ended.
    real = re.search(r"^ +real +2 .* (\S+) min +1 +3[89]\d\.\d$", result.stdout, re.MULTILINE)
    assert real, result.stdout
    assert 6 < float(real[1]) < 40, result.stdout
