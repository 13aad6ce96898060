"""The webhooks' warning and dry run, and Volcano's vote, against what admission then does."""

import pytest

from quotas.ledger import webhooks
from quotas.ledger.models.workloads import Workload
from quotas.planner.refusals import NODE_KEPT
from tests.lending.stage import Stage
from tests.volcano.wire import vote
from tests.world import team

NODES = {"a100-1": 8, "a100-2": 8, "t4-1": 8}
PROTECTING = {"reclaim": True, "protectedPriorityClasses": ["vital"]}
VITAL = {"priority_class": "vital"}
SPENT = {"budgets": [{"gpuHours": 0, "action": "block"}]}


def guaranteed(name, gpus, parent=None):
    return team(name, parent) | {"quotas": [{"model": "a100", "guaranteed": gpus, "limit": 16}]}


def start(world, *teams):
    world.start(*teams, nodes=NODES, settings=PROTECTING)
    return Stage(world, NODES, gated=True)


def run(stage, size, gpus, **facts):
    """Does all of it start?"""
    pods = (
        stage.submit_gang("vision", "job", size, gpus, **facts) if size > 1 else [stage.submit("vision", gpus, **facts)]
    )
    return all(stage.settle().settle(1).node_of(*pods)), pods[0]


@pytest.mark.parametrize(
    ("vision", "size", "gpus", "facts", "warning"),
    [
        (team("vision", a100=8), 2, 4, {}, ""),
        (team("vision", a100=8), 3, 4, {}, "cannot start under the present policy: team vision: a100 quota of 8 can"),
        (team("vision", any=24), 3, 8, {}, ""),
        (team("vision", any=64), 4, 8, {}, "will wait: gpuquota: all 4 pods of its gang would not fit"),
        (team("vision", a100=8) | SPENT, 1, 1, {}, "will wait: team vision: "),
        (guaranteed("vision", 4), 2, 2, VITAL, ""),
        (guaranteed("vision", 4), 3, 2, VITAL, "the team's guarantee can never hold 6"),
    ],
)
def test_a_pod_is_warned_exactly_if_it_then_waits_and_for_that_reason(world, vision, size, gpus, facts, warning):
    stage = start(world, vision)
    said = webhooks.changes_for(world.pod("vision", gpus, gang_size=size, **facts), False).warning
    starts, pod = run(stage, size, gpus, **facts)
    assert (starts, warning in said, bool(said)) == (not warning, True, bool(warning))
    assert starts or said.endswith(world.row(pod).refusal)


def test_no_warning_for_a_node_that_an_autoscaler_may_add(world):
    world.start(team("vision", any=20), settings={"autoscaler": True})
    said = [webhooks.changes_for(world.pod("vision", 10, gang_size=size), False).warning for size in (2, 3)]
    assert (said[0], "can never hold 30" in said[1]) == ("", True)


def test_a_dry_run_gets_the_answer_of_the_real_one_and_changes_nothing(world):
    stage = start(world, guaranteed("vision", 2), team("speech", any=16), team("sales", any=8) | SPENT)
    stage.run("speech", 4, "a100-1"), stage.run("speech", 8, "a100-2"), stage.run("speech", 1, "t4-1")
    world.apply(teams=[team("speech", any=64)])
    stage.submit("speech", 8)
    stage.settle().settle(3600)  # room on t4-1 or a100-1 is now kept for it
    answers = []
    for namespace, gpus, node, facts in [
        ("sales", 1, "a100-1", {}),
        ("vision", 3, "a100-1", VITAL),
        ("speech", 1, "a100-1", {}),
        ("speech", 1, "t4-1", {}),
    ]:
        pod, before = world.pod(namespace, gpus, node=node, **facts), list(Workload.objects.values())
        answers.append(webhooks.check_creation(pod, dry_run=True))
        assert list(Workload.objects.values()) == before
        assert webhooks.check_creation(pod, dry_run=False) == answers[-1]
    assert [answer.code for answer in answers[:2]] == ["budget", "no_guarantee"]
    assert set(answers[2:]) == {None, NODE_KEPT}


@pytest.mark.parametrize(
    ("vision", "size", "facts", "starts"),
    [
        (team("vision", "lab", a100=8) | SPENT, 2, {}, False),
        (guaranteed("vision", 4, "lab"), 2, {}, True),
        (guaranteed("vision", 4, "lab"), 3, {}, False),
        (guaranteed("vision", 4), 3, {}, True),
        (guaranteed("vision", 4), 3, VITAL, False),
    ],
    ids=["budget", "reclaim in a full parent", "beyond its guarantee there", "borrowing", "protected"],
)
def test_volcano_enqueues_what_then_starts(world, settings, vision, size, facts, starts):
    stage = start(world, team("lab", a100=8), team("speech", "lab", a100=8), vision)
    for _ in range(3 if "budgets" not in vision else 0):
        stage.run("speech", 2, "a100-1")
    assert vote("vision", 2 * size, PriorityClassName=facts.get("priority_class", "")) == (0 if starts else -1)
    assert run(stage, size, 2, **facts)[0] == starts


def test_volcano_is_told_what_the_queue_says_of_a_gang_that_it_knows(world):
    """Each model has room for half of it, and the planner does not mix models for a job that fits on one."""
    stage = start(world, team("vision", a100=4, t4=4))
    others = [stage.run("vision", 2, node) for node in ("a100-1", "t4-1")]
    pods = stage.submit_gang("vision", "job", 2, 2)
    assert (vote("vision", 4, pods), stage.settle().node_of(*pods)) == (-1, ["", ""])
    stage.end(others[0])
    assert vote("vision", 4, pods) == 0
    assert all(stage.settle().node_of(*pods))
