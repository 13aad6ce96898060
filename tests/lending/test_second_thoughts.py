"""What changes between the plan and the eviction."""

import pytest

from quotas.ledger.models.reclaim import Reclaim
from quotas.planner.refusals import Code
from quotas.workloads.fit import fit_count
from tests.answers.test_fit_and_advice import ADMIN
from tests.ledger.test_gate import passing
from tests.lending.playing import ON, ONE, advance, evicted, fill, search, stopping, team, uids, unplaced
from tests.world import PRODUCT

NOTICE = ON | {"noticeSeconds": 600}


def share_a_quota(world, *sizes):
    """The nodes have room, and the parent's quota is full of borrowers."""
    teams = [team("lab", limit=sum(sizes)), team("owner", 2, parent="lab"), team("guest", parent="lab")]
    world.start(*teams, settings=NOTICE)
    return fill(world, "guest", *sizes)


def stages():
    return list(Reclaim.objects.order_by("id").values_list("stage", flat=True))


@pytest.mark.parametrize("change", ["limit", "cordon", "pool"])
def test_nobody_is_evicted_for_a_pod_that_could_no_longer_start(world, change):
    share_a_quota(world, 2, 2)
    world.refused("owner", 2)
    search()
    match change:
        case "limit":
            world.apply(teams=[team("lab", limit=3)])
        case "cordon":
            world.taint("a100-1", {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
        case "pool":
            world.apply(pools=[{"name": "shut", "nodeSelector": {"nvidia.com/gpu.product": "a100"}, "teams": []}])
    assert (advance(world, 601), stages()[0]) == (set(), "cancelled")


@pytest.mark.parametrize("gated", [False, True])
def test_quota_that_frees_up_during_the_notice_spares_the_victim(world, gated):
    older, _ = share_a_quota(world, 2, 2)
    preemptor = world.see(world.pod("owner", 2, gated=True)) if gated else world.refused("owner", 2)
    assert passing() == []
    assert len(search().warn) == 1
    world.end(older)
    advance(world)
    assert (passing() if gated else world.wake()) == [preemptor.uid]
    assert world.filter(preemptor).passed
    world.see(preemptor, node="a100-1", gated=False)
    assert (advance(world, 601), stages()) == (set(), ["cancelled"])


def test_a_later_preemptor_cannot_take_the_quota_that_was_cleared_for_an_earlier_one(world):
    *_, youngest = share_a_quota(world, 1, 1, 1)
    first = world.refused("owner")
    search()
    world.clock.advance(300)
    second = world.refused("owner")
    search()
    assert advance(world, 301) == uids(youngest)
    world.end(youngest)
    assert world.filter(second).refusal.code == Code.QUOTA_FULL
    advance(world)
    assert world.filter(first).passed


def test_a_gang_that_claims_gets_none_of_its_quota_until_all_is_there(world):
    oldest, *_ = share_a_quota(world, 1, 1, 1)
    pods = [world.refused("owner", gang="Gang/job", gang_size=2) for _ in range(2)]
    assert len(search().warn) == 2
    world.end(oldest)
    advance(world)
    assert not any(world.filter(pod).passed for pod in pods)


def test_a_plan_that_counts_on_anothers_victims_falls_with_it(world):
    _, younger = share_a_quota(world, 2, 2)
    first, second = world.refused("owner"), world.refused("owner")
    assert [told.pod.uid for told in search().warn] == [younger.uid]
    world.end(first)
    advance(world)
    assert (stages(), world.row(second).reserved_for) == (["cancelled", "cancelled", "evicting"], "reclaim")
    assert [told.pod.uid for told in search().warn] == [younger.uid]


def test_a_hold_from_the_gate_outlasts_a_long_notice(world):
    world.start(team("owner", 8), team("guest"), nodes=ONE, settings=NOTICE | {"reclaim": False, "autoscaler": True})
    (victim,) = fill(world, "guest", 8)
    preemptor = world.see(world.pod("owner", gated=True))
    assert passing() == [preemptor.uid]
    preemptor = world.see(preemptor, gated=False, unschedulable=True)
    world.apply(settings=ON)
    search()
    assert advance(world, 601) == uids(victim)
    world.end(victim)
    advance(world)
    assert world.filter(preemptor).passed == ONE


def test_a_victim_that_stops_slowly_is_not_counted_as_borrowing_again(world):
    world.start(team("owner", 4), team("guest", 6), nodes=ONE, settings=ON)
    *_, youngest = fill(world, "guest", 2, 2, 2, 2)
    stopping(world, youngest, 3600)
    unplaced(world, "owner", 2)
    search()
    assert stages() == []


def test_a_pod_that_cannot_be_evicted_is_passed_over_next_time(world):
    world.start(team("owner", 4), team("guest"), nodes=ONE, settings=ON)
    older, younger = fill(world, "guest", 4, 4)
    unplaced(world, "owner")
    search()
    assert (advance(world, 1, "refused"), advance(world, 61, "refused")) == (uids(younger), set())
    assert evicted(world) == uids(older)


def test_small_reclaims_do_not_use_up_the_cap_ahead_of_a_large_one(world):
    world.start(team("owner", 8), team("guest"), nodes=ONE, settings=ON | {"evictionsPerMinute": 2})
    fill(world, "guest", *[1] * 8)
    for gpus in (1, 2, 1):
        unplaced(world, "owner", gpus)
    search()
    assert [len(advance(world, seconds)) for seconds in (1, 60, 60)] == [1, 2, 1]


def test_a_later_pod_that_borrows_during_the_notice_does_not_call_it_off(world):
    world.start(team("red", 8, 12), team("blue"), settings=ON | {"noticeSeconds": 60})
    borrower = world.running("blue", 8)
    owed = unplaced(world, "red", 8, node_terms=[[[PRODUCT, "In", ["a100"]]]])
    assert not evicted(world)
    world.running("red", 4, "t4-1")
    (option,) = fit_count(ADMIN, "red", "t4", 10**6).options
    assert [(row.used, row.reserved) for row in option.ceilings] == [(4 * 10**6, 8 * 10**6)]
    assert advance(world, 60) == {borrower.uid}
    assert world.row(owed).planned_node == "a100-1"
