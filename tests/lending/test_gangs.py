import pytest

from quotas.access.rules import Viewer
from quotas.ledger import gangs
from quotas.ledger.lock import lock_ledger
from quotas.overview.attention import notices
from quotas.planner.gangs import NODES_REFUSED
from tests.ledger.test_gate import passing
from tests.lending.playing import ON, ONE, advance, evicted, fill, review, team, uids, unplaced


def gang(world, name, size, namespace="vision", gpus=1, **facts):
    return [world.pod(namespace, gpus, **{"gang": f"Gang/{name}", "gang_size": size} | facts) for _ in range(size)]


def start(world, pods, node="a100-1"):
    for pod in pods:
        world.see(pod)
    assert all(world.filter(pod, [node]).passed for pod in pods)
    return [world.see(pod, node=node) for pod in pods]


def test_two_gangs_that_come_in_turns_never_share_the_quota(world):
    world.start(team("vision", limit=6))
    red, blue = gang(world, "red", 4), gang(world, "blue", 4)
    answers = [world.filter(pod) for pair in zip(red, blue, strict=True) for pod in pair]
    assert [bool(answer.passed) for answer in answers] == [False] * 6 + [True, False]
    assert answers[0].refusal.text == "gpuquota: waits until all 4 GPU pods of its gang exist"
    assert answers[-1].refusal.text.endswith(
        "quota of 6 has no room for 4 more GPUs, the total for this pod's gang (pods that must start together)"
    )
    assert set(world.wake()) == uids(*red[:3])
    world.tend(after=100)  # their turn does not lapse
    assert not any(world.filter(pod).passed for pod in [*blue, world.pod("vision", 3)])
    assert all(world.filter(pod).passed for pod in red)


def test_the_next_gang_starts_when_there_is_room_for_all_of_it(world):
    world.start(team("vision", limit=6))
    red, blue = start(world, gang(world, "red", 4)), gang(world, "blue", 4)
    assert not any(world.filter(pod).passed for pod in blue)
    world.see(red[0], over=True, succeeded=True)
    assert world.wake() == []
    world.see(red[1], over=True, succeeded=True)
    assert set(world.wake()) == uids(*blue)


def test_gangs_pass_the_gate_whole(world):
    world.start(team("vision", limit=6))
    red, blue = gang(world, "red", 4, gated=True), gang(world, "blue", 4, gated=True)
    for pod in red[:3] + blue[:3]:
        world.see(pod)
    assert passing() == []
    for pod in (blue[3], red[3]):
        world.see(pod)
    assert (set(passing()), world.used("vision")["any"]) == (uids(*blue), 4)


def test_pods_beyond_the_minimum_and_replacements_are_admitted_alone(world):
    world.start(team("vision", limit=3))
    running = start(world, gang(world, "elastic", 2))
    extra, late = gang(world, "elastic", 2)
    assert (bool(world.filter(extra).passed), bool(world.filter(late).passed)) == (True, False)
    world.end(running[0])
    assert world.wake() == [late.uid]


def test_a_gang_waits_until_its_size_is_read(world):
    world.start(team("vision", limit=2))
    pods = gang(world, "job", 2, gang_size=None)
    assert {world.filter(pod).refusal.text[:38] for pod in pods} == {"gpuquota: has not read the size of the"}
    assert [found[:3] for found in gangs.unready(also_incomplete=False)] == [("vision", "Gang/job", 2)]
    with lock_ledger() as txn:
        gangs.record_sizes(txn, {("vision", "Gang/job"): 2})
    assert (set(world.wake()), gangs.unready(also_incomplete=True)) == (uids(*pods), [])


def test_a_gang_is_reserved_only_on_models_that_hold_all_of_it(world):
    quotas = [{"model": "a100", "limit": 1}, {"model": "t4", "limit": 2}]
    world.start({"name": "vision", "namespaces": ["vision"], "quotas": quotas})
    first, second = gang(world, "job", 2)
    world.filter(first)
    assert world.filter(second).passed == world.filter(first).passed == ["t4-1"]


def test_a_starved_gang_has_room_kept(world):
    world.start(team("vision", limit=2))
    small = [world.running("vision") for _ in range(2)]
    pods = gang(world, "job", 2)
    assert not any(world.filter(pod).passed for pod in pods)
    world.tend(after=601)
    for pod in small:
        world.end(pod)
        world.refused("vision")
    assert set(world.wake()) == uids(*pods)


def test_a_gang_that_finds_no_node_gives_its_quota_up(world):
    world.start(team("vision", limit=2))
    first, second = (world.see(pod) for pod in gang(world, "job", 2))
    assert world.filter(first, ["unknown-node"]).refusal == NODES_REFUSED
    assert (world.row(second).reserved, bool(world.filter(world.pod("vision", 2)).passed)) == ({}, True)


@pytest.mark.parametrize("reclaim", [False, True])
def test_a_partly_bound_gang_is_shown_and_evicted_whole_only_with_reclaim(world, reclaim):
    world.start(team("vision", limit=3), settings={"reclaim": reclaim})
    pods = [world.see(pod) for pod in gang(world, "job", 3)]
    start(world, pods[:2])
    review(world, 299)
    assert advance(world) == set()
    review(world, 2)
    texts = [notice.text for notice in notices(Viewer("root", "page", is_admin=True))]
    assert any(text.startswith("Only 2 of the 3 pods of Gang/job in vision got a node in time.") for text in texts)
    assert advance(world) == (uids(*pods) if reclaim else set())


def test_a_gang_that_becomes_whole_during_the_notice_is_spared(world):
    world.start(team("vision"), settings=ON | {"noticeSeconds": 60})
    first, last = (world.see(pod) for pod in gang(world, "job", 2))
    start(world, [first])
    review(world, 301)
    start(world, [last])
    assert advance(world, 61) == set()


def test_a_gang_is_whole_at_its_minimum_whichever_pods_are_bound(world):
    world.start(team("vision"), settings=ON)
    left_over, *others = (world.see(pod) for pod in gang(world, "elastic", 3, gang_size=2))
    start(world, others)
    review(world, 301)
    assert (advance(world), world.row(left_over).reserved) == (set(), {})


def test_a_gang_claims_for_its_minimum_and_not_for_the_pods_beyond(world):
    world.start(team("owner", 2), team("guest"), nodes=ONE, settings=ON)
    borrowers = fill(world, "guest", *[1] * 8)
    for pod in gang(world, "elastic", 4, "owner", gang_size=2, gated=True):
        world.see(pod)
    assert passing() == []
    assert evicted(world) == uids(*borrowers[-2:])


def test_a_group_with_a_minimum_of_one_is_no_gang(world):
    """Volcano puts all the pods of a Deployment in such a group."""
    world.start(team("owner", 4), team("guest", 4), nodes=ONE, settings=ON)
    borrowers = fill(world, "guest", *[1] * 8, gang="PodGroup.volcano/web", gang_size=1)
    unplaced(world, "owner")
    assert evicted(world) == uids(borrowers[-1])


def test_reclaim_takes_a_gang_whole_or_leaves_it(world):
    world.start(team("owner", 8), team("guest", 1), nodes=["a100-1"], settings=ON)
    pods = start(world, gang(world, "job", 2, "guest", 4))
    unplaced(world, "owner")
    assert evicted(world) == set()
    world.apply(teams=[team("guest", 0)])
    assert evicted(world) == uids(*pods)


def test_reclaim_evicts_for_a_gang_only_if_all_of_it_then_fits(world):
    world.start(team("owner", 16), team("guest", 8), nodes=["a100-1", "a100-2"], settings=ON)
    borrowers = [world.running("guest", 8, node) for node in ("a100-1", "a100-2")]
    pods = [unplaced(world, "owner", 8, gang="Gang/job", gang_size=2) for _ in range(2)]
    assert evicted(world) == set()
    world.apply(teams=[team("guest", 0)])
    assert evicted(world) == uids(*borrowers)
    for pod in borrowers:
        world.end(pod)
    advance(world)
    assert world.filter(pods[0]).refusal  # the scheduler's last word on the other is that it has no node
    assert sorted(node for pod in pods[::-1] for node in world.filter(pod).passed) == ["a100-1", "a100-2"]
