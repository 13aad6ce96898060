"""Gangs whose members differ, or that change while they wait or have notice."""

import pytest

from quotas.ledger import claims, gangs, state, tallies
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.reclaim import Reclaim
from quotas.ledger.models.workloads import Claim
from quotas.ledger.planning.mirror import mirror_at
from quotas.planner.plan import plan
from tests.lending.playing import team
from tests.lending.stage import Stage
from tests.placement import dra
from tests.placement.test_claims import H100, MODELS, see

NODES = ["a100-1", "a100-2", "a100-3", "a100-4"]
WITH_NOTICE = {"reclaim": True, "noticeSeconds": 120, "minRunSeconds": 0}


@pytest.fixture(params=[False, True], ids=["filter", "gate"])
def begin(request, world):
    def begin(*teams, **settings):
        world.start(*teams, nodes=NODES, settings=settings)
        return Stage(world, dict.fromkeys(NODES, 8), gated=request.param)

    return begin


def test_a_gang_that_shrinks_gives_up_the_room_that_it_no_longer_needs(world, begin):
    stage = begin(team("red"), team("blue"))
    busy = [stage.run("blue", 8, node) for node in NODES[:3]]
    gang = stage.submit_gang("red", "g", 4, 8)
    stage.settle().settle(700)
    assert all(world.row(pod).planned_node for pod in gang)

    with lock_ledger() as txn:
        gangs.record_sizes(txn, {("red", "Gang/g"): 2})
    assert [bool(world.row(pod).planned_node) for pod in gang] == [True, True, False, False]
    stage.end(busy[0])
    assert all(stage.settle(1).settle(20).node_of(*gang[:2]))


def test_nobody_is_evicted_in_vain_for_a_gang_that_grows_during_the_notice(begin):
    stage = begin(team("red", 32), team("blue"), **WITH_NOTICE)
    for node in NODES:
        stage.run("blue", 8, node)
    gang = stage.submit_gang("red", "g", 2, 8)
    stage.settle(1).settle(1)
    assert Reclaim.objects.exists()

    gang.append(stage.submit("red", 8, gang="Gang/g", gang_size=3))
    for _ in range(12):
        stage.settle(40)
    assert all(stage.node_of(*gang))
    assert len(stage.evicted) == 3


def test_a_member_that_is_replaced_during_the_notice_goes_with_its_gang(world, begin):
    stage = begin(team("red", 8), team("blue"), team("green", 24), **WITH_NOTICE)
    for node in NODES[1:]:
        stage.run("green", 3, node)
    gang = stage.submit_gang("blue", "g", 4, 5)
    stage.settle().settle(10)
    owed = stage.submit("red", 8)
    stage.settle(1).settle(1)

    lost = next(pod for pod in gang if stage.node_of(pod) != [world.row(owed).planned_node])
    stage.end(lost, succeeded=False)
    stage.submit("blue", 5, gang="Gang/g", gang_size=4)
    for _ in range(6):
        stage.settle(40)
    assert all(stage.node_of(owed))
    assert len(stage.evicted) == 4


def test_what_is_kept_for_a_replacement_follows_the_namespace(world, begin):
    stage = begin(team("red", limit=32), team("blue", limit=16))
    gang = stage.submit_gang("red", "g", 2, 8)
    stage.settle().end(gang[0], succeeded=False)

    world.apply(prune=True, teams=[team("blue", limit=16) | {"namespaces": ["blue", "red"]}])
    rival = stage.submit("blue", 8)
    stage.settle(1)
    replacement = stage.submit("red", 8, gang="Gang/g", gang_size=2)
    assert list(map(bool, stage.settle(1).node_of(replacement, rival))) == [True, False]
    assert tallies.repair(state.current_snapshot().policy_index) == []


def test_a_pod_beyond_the_size_that_fits_nowhere_does_not_stop_its_gang(begin):
    stage = begin(team("red"))
    busy = [stage.run("red", 8, node) for node in NODES]
    gang = stage.submit_gang("red", "g", 2, 8)
    stage.submit("red", 16, gang="Gang/g", gang_size=2)
    stage.settle().end(*busy)
    assert all(stage.settle(1).settle(20).node_of(*gang))


def test_quota_that_stays_reserved_is_no_new_decision(world, begin):
    stage = begin(team("red", limit=16))
    stage.run("red", 8, NODES[0])
    gang = stage.submit_gang("red", "g", 2, 8)
    stage.settle().settle(700).settle(1)
    assert world.row(gang[0]).reserved
    with lock_ledger() as txn, mirror_at(txn.ledger, txn.snapshot) as view:
        assert plan(view.cluster, view.now).decisions == []


def test_a_hopeless_job_does_not_hide_a_like_one_that_asks_for_less_cpu(world):
    world.start(team("red", 16), team("blue"), nodes=[], settings=WITH_NOTICE | {"noticeSeconds": 0})
    world.add_nodes("a100-1", cpu=10_000)
    stage = Stage(world, {"a100-1": 8}, gated=True)
    stage.run("red", 4, "a100-1", cpu=6000)
    stage.run("blue", 4, "a100-1", cpu=1000)
    large, small = stage.submit("red", 4, cpu=5000), stage.submit("red", 4, cpu=4000)
    assert stage.settle(1).settle(1).settle(1).node_of(large, small) == ["", "a100-1"]


class TestWithClaims:
    @pytest.fixture(autouse=True)
    def _node_of_four(self, world):
        world.start(team("vision"), nodes=[], models=MODELS)
        world.add_nodes("big", allocatable={})
        world.watch()
        classes = dra.device_class(dra.NVIDIA, kind="gpu"), dra.device_class("nic", "nic.example.com")
        see(*classes, dra.resource_slice("big", *[H100] * 4))

    def member(self, world, claim):
        return world.see(world.pod("vision", requests={}, claims=(claim,), gang="Gang/g", gang_size=2))

    def passing(self, world, *pods):
        for _ in range(3):
            world.tend(20)
            verdicts = [world.filter(pod, ["big"]) for pod in pods]
        return [bool(verdict.passed) for verdict in verdicts]

    def test_a_member_whose_claim_is_not_for_gpus_stops_nobody(self, world):
        see(dra.claim("a", "vision"), dra.claim("b", "vision"))
        gang = [self.member(world, claim) for claim in "nab"]
        with lock_ledger() as txn:
            claims.record(txn, [Claim(key="vision/n", seen=True, asks=[[["nic", 1]]])])
        assert self.passing(world, *gang) == [True] * 3

    def test_members_that_share_a_claim_need_its_gpus_once(self, world):
        see(claim := dra.claim("a", "vision", count=4))
        first, second = self.member(world, "a"), self.member(world, "a")
        assert self.passing(world, second, first) == [False, True]
        see(dra.allocated(claim, "big", 0, 1, 2, 3))
        world.see(first, node="big")
        assert self.passing(world, second) == [True]
