"""Answers about jobs that the drawn clusters do not have, each compared with what then happens."""

import json
import re
from decimal import Decimal

import pytest
from django.http import QueryDict

from quotas.ledger import state
from quotas.ledger.planning.mirror import mirror_at
from quotas.planner.amounts import GPU
from quotas.planner.demand import Share
from quotas.planner.resources import VCUDA_CORE, VCUDA_MEMORY
from quotas.queue.queries import read_queue
from quotas.sandbox import manifests
from quotas.workloads.fit import fit_count, fit_manifest
from quotas.workloads.in_queue import expected_start_of
from quotas.workloads.queries import find_pod
from tests.answers.test_fit_and_advice import ADMIN
from tests.cast import People
from tests.lending.playing import ON, team
from tests.lending.stage import Stage

PAIR = {"gpuquota.io/gang": "pair", "gpuquota.io/gang-size": "2"}


@pytest.fixture
def start(world):
    def start(*teams, nodes=("a100-1", "a100-2"), **settings):
        world.start(*teams, nodes=nodes, settings=settings)
        return Stage(world, dict.fromkeys(nodes, 8), gated=False)

    return start


def job(gpus, pods=1, **facts):
    return manifests.job(manifests.pod("train", "red", gpus, **facts), pods)


def fit(*objects):
    return fit_manifest(ADMIN, json.dumps({"kind": "List", "items": objects})).jobs[0]


def why(pod):
    return find_pod(ADMIN, pod.namespace, pod.name).explanation


@pytest.mark.parametrize(
    ("pods", "gpus", "whom", "then_running"), [(7, 3, "the rest", 7), (9, 1, "1 pod of those that wait", 5)]
)
def test_the_grant_for_several_pods_starts_those_that_it_names(start, pods, gpus, whom, then_running):
    stage = start(team("red", limit=4), nodes=["a100-1"])
    said = fit(job(1, pods))
    assert (said.starting, said.ask.amount) == (4, gpus * GPU)
    assert said.advice.endswith(f"would start {whom} now.")
    stage.world.grant("red", "a100", gpus)
    submitted = [stage.submit("red") for _ in range(pods)]
    assert sum(map(bool, stage.settle().node_of(*submitted))) == then_running


def test_a_gang_that_needs_two_models_is_offered_the_grant_that_starts_it(start):
    stage = start(team("red", limit=8), nodes=["a100-1", "t4-1"])
    gang = stage.submit_gang("red", "pair", 2, 8)
    stage.settle()
    assert why(gang[0]).ask == (["red"], "any", 8 * GPU, True)
    assert why(gang[0]).advice.startswith("It is 8 GPUs short")
    stage.world.grant("red", "any", 8)
    assert sorted(stage.settle(1).settle(11).node_of(*gang)) == ["a100-1", "t4-1"]


@pytest.mark.parametrize(("slices", "gpus"), [(11, "0.572"), (7007, "1000")])
def test_the_button_asks_for_an_amount_that_the_form_takes_and_that_is_enough(start, world, slices, gpus):
    start(team("red", limit=1), nodes=[])
    world.add_nodes("a100-1", allocatable={"nvidia.com/mig-1g.5gb": slices})
    pod = world.refused("red", requests={"nvidia.com/mig-1g.5gb": slices})
    page = People().browser("admin").get(f"/workloads/pods/red/{pod.name}/").text
    assert re.findall(r'/requests/new/\?[^"]*gpus=([^"]*)"', page) == [gpus]
    assert ("Waiting will not start it" in page, "too little is known" in page) == (True, False)
    world.grant("red", "a100", Decimal(gpus))
    assert world.filter(pod).passed


def test_shares_are_judged_card_by_card(start, world):
    start(team("red"), nodes=[])
    world.add_nodes("t4-1", allocatable={VCUDA_CORE: 200, VCUDA_MEMORY: 120})
    by_count, odd = fit_count(ADMIN, "red", "t4", GPU * 6 // 10, 3), fit(job(150, resource=VCUDA_CORE))

    def share(cores):
        return world.see(world.pod("red", requests={VCUDA_CORE: cores}, shares=(Share(cores, 0),)))

    pod = share(150)
    assert (odd.verdict, odd.reason) == ("never", world.filter(pod).refusal.text)
    (row,) = read_queue(ADMIN, QueryDict()).page.items
    assert (row.reason, row.advice, row.expected_start) == (odd.reason, odd.advice, None)
    assert not world.row(pod).reserved_for  # or it would keep the next pods off the node
    assert by_count.starting == sum(bool(world.filter(share(60)).passed) for _ in range(3)) == 2


def test_a_spent_budget_is_not_taken_for_a_lack_of_nodes(start):
    stage = start(team("red", limit=4, budgets=[{"gpuHours": 0, "action": "block"}]))
    assert fit(job(6)).advice.endswith("It would then wait for the next period of a budget that is spent.")
    stage.world.grant("red", "a100", 2)
    pod = stage.submit("red", 6)
    stage.settle()
    assert why(pod).code == "budget"
    assert "too little is known" not in People().browser("admin").get(f"/workloads/pods/red/{pod.name}/").text


@pytest.mark.parametrize("is_lost", [False, True], ids=["missing", "lost"])
def test_a_pod_that_makes_a_gang_in_the_cluster_whole_starts(start, is_lost):
    stage = start(team("red", limit=16))
    facts = {"gang": "Gang/pair", "gang_size": 2}
    first, *second = (stage.submit("red", 8, name=name, **facts) for name in "ab"[: 1 + is_lost])
    stage.settle().settle(11).end(*second, succeeded=False)
    if not is_lost:
        again = fit_manifest(ADMIN, json.dumps(manifests.pod("a", "red", 8, labels=PAIR)))
        assert again.verdict == "never"
    said = fit(manifests.pod("c", "red", 8, labels=PAIR))
    assert (said.verdict, said.starting, said.is_gang) == ("yes", 1, True)
    last = stage.submit("red", 8, name="c", **facts)
    assert all(stage.settle(1).settle(11).node_of(first, last))


def test_an_object_that_runs_already_is_named(start):
    stage = start(team("red", limit=4))
    stage.run("red", 4, "a100-1", owner_kind="Job", owner_name="train")
    assert fit_manifest(ADMIN, json.dumps(job(4))).notes[0].startswith("Already in the cluster: Job train.")


def test_a_gang_that_the_scheduler_has_failed_is_not_expected_now_nor_offered_a_grant(start):
    stage = start(team("red", limit=4))
    stage.can_use = lambda pod, node: not pod.gang
    pod, _ = stage.submit_gang("red", "pair", 2, 2)
    stage.settle().settle(20).settle(60)
    found, (row,) = find_pod(ADMIN, "red", pod.name), read_queue(ADMIN, QueryDict()).page.items
    assert (found.explanation.code, row.place) == ("scheduler", 1)
    assert (expected_start_of(found.pod), row.expected_start) == (None, None)

    stage.end(*stage.pods.values())
    stage.can_use = lambda pod, node: False
    resting = stage.submit("red", 4)
    stage.settle().run("red", 4, "a100-1")
    assert (why(resting).code, why(resting).ask) == ("quota_full", None)


def test_nobody_is_said_to_be_spared_where_no_eviction_could_help(start):
    stage = start(team("red", 8, mode="observe"), team("blue", 8, 8), nodes=["a100-1"], **ON)
    stage.run("blue", 4, "a100-1")
    assert fit(job(8)).advice.endswith("nobody is evicted for a team in observe mode.")
    assert "scheduler may preempt" in fit(manifests.priority_class("high", 9), job(8, priority_class="high")).advice
    stage.submit("blue", 8)
    behind = stage.settle(700).submit("blue", 2)  # its team's free quota is reserved for the first
    stage.settle()
    assert (why(behind).code, "guarantee" in why(behind).advice) == ("quota_full", False)


def test_a_question_changes_neither_places_nor_who_may_preempt(start):
    stage = start(team("red", limit=2))
    stage.run("red", 1, "a100-1")
    pods = [stage.submit("red", gpus) for gpus in (3, 4, 3, 5)]
    stage.settle()
    assert [why(pod).place for pod in pods * 2] == [1, 2, 3, 4] * 2
    assert fit(manifests.priority_class("low", -5), job(1, priority_class="low")).verdict == "yes"
    ledger = state.read_ledger()
    with mirror_at(ledger, state.snapshot_at(ledger)) as view:
        assert view.cluster.lowest_priority == 0
