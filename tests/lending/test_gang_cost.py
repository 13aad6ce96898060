"""A member costs the same in a small gang and in a large one. Cost is counted in calls of Python functions."""

from dataclasses import replace

import pytest

from quotas.bench import gang_life
from quotas.ledger import gangs, gate
from quotas.ledger.lock import lock_ledger
from quotas.planner.selectors import NODE_NAME
from tests.counting import calls_in
from tests.ledger.test_gate import passing
from tests.lending.playing import team, uids
from tests.lending.test_gangs import gang

SLACK = 1.1


def see_all(world, pods):
    world.list_pods(*pods, started_at=world.clock.now)
    return pods


def read_size(size, name):
    with lock_ledger() as txn:
        gangs.record_sizes(txn, {("vision", f"Gang/{name}"): size})


@pytest.mark.parametrize("route", gang_life.ROUTES, ids=str)
def test_each_stage_of_a_gangs_life_costs_the_same_for_a_member(db, route):
    gang_life.prepare()
    _, small, large = (
        {stage: calls_in(play) / size for stage, play in gang_life.GangLife(f"of-{size}", size, route).stages()}
        for size in (2, 6, 18)  # the first fills the caches
    )
    assert {stage: large[stage] / small[stage] for stage in small if large[stage] > small[stage] * SLACK} == {}


def newcomer(world, pods):
    world.see(replace(pods[0], uid=f"{pods[0].uid}-more", name="more"))


def newcomer_of_unknown_size(world, pods):
    world.see(replace(pods[0], uid=f"{pods[0].uid}-more", name="more", gang_size=None))
    read_size(len(pods), pods[0].gang.partition("/")[2])


def other_team_changes(world, pods):
    world.apply(teams=[team("speech", limit=len(pods))])


def node_comes(world, pods):
    world.add_nodes(f"a100-{len(pods)}")


def namespace_comes(world, pods):
    world.add_namespace(f"new-{len(pods)}")


def other_pod_comes_and_goes(world, pods):
    world.end(world.running("vision"))


@pytest.mark.parametrize("gated", [False, True], ids=["filter", "gate"])
@pytest.mark.parametrize(
    "change",
    [newcomer, newcomer_of_unknown_size, namespace_comes, other_pod_comes_and_goes],
)
def test_a_gang_that_waits_whole_makes_no_other_change_dearer(world, change, gated):
    world.start(team("vision", limit=2), team("speech"))
    costs = []
    for size in (3, 4, 64):
        pods = see_all(world, gang(world, f"of-{size}", size, gated=gated))
        for pod in () if gated else pods[:4]:
            world.filter(pod)
        other_pod_comes_and_goes(world, pods)  # the filter reads each changed row once
        costs.append(calls_in(change, world, pods))
        world.clock.advance(1)
        world.list_pods()
    assert costs[2] <= costs[1] * SLACK


@pytest.mark.parametrize("change", [other_team_changes, node_comes])
def test_a_change_of_the_policy_or_the_nodes_writes_no_member_of_a_waiting_gang(world, change):
    world.start(team("vision", limit=2), team("speech"))
    pods = see_all(world, gang(world, "job", 64, gated=True))
    before = [world.row(pod).changed for pod in pods]
    change(world, pods)
    assert [world.row(pod).changed for pod in pods] == before


def test_a_gang_that_lacks_many_is_not_read_or_told_again_for_each_newcomer(world):
    world.start(team("vision"), nodes=[f"a100-{number}" for number in range(5)])
    pods, reads, events = gang(world, "job", 40, gang_size=None, gated=True), 0, 0
    for pod in pods:
        world.see(pod)
        for size_is_due in (False, True):
            if size_is_due and gangs.unready(also_incomplete=False):
                reads += 1
                read_size(40, "job")
            with lock_ledger() as txn:
                events += len(told := gate.notices(100))
                gate.mark_announced(txn, told)
    assert reads == 10  # for the first member, and for each once at most eight are lacking
    assert events < 2 * len(pods)
    assert set(passing()) == uids(*pods)


def test_a_gang_that_has_shrunk_is_read_again_and_starts(world):
    world.start(team("vision"))
    first, second = gang(world, "job", 2, gang_size=None)
    world.filter(first)
    read_size(40, "job")
    assert world.filter(second).refusal.text == "gpuquota: waits until all 40 GPU pods of its gang exist"
    assert [found.name for found in gangs.unready(also_incomplete=True)] == ["Gang/job"]
    read_size(2, "job")
    assert set(world.wake()) == uids(first, second)


def test_a_gang_of_several_shapes_asks_for_what_its_eldest_members_need(world):
    world.start(team("vision", limit=4))
    pods = []
    for gpus, node in [(1, "a100-1"), (2, "a100-1"), (2, "t4-1"), (8, "t4-1")]:
        terms = [[[NODE_NAME, "In", [node]]]]
        pods.append(world.see(world.pod("vision", gpus, gang="Gang/job", gang_size=3, node_terms=terms)))
    assert world.filter(pods[3]).refusal.text.endswith(
        "quota of 4 can never hold 5 GPUs, the total for this pod's gang (pods that must start together)"
    )
    world.apply(teams=[team("vision", limit=5)])
    assert [world.row(pod).reserved.get("any") for pod in pods] == [world.row(pod).size for pod in pods[:3]] + [None]
