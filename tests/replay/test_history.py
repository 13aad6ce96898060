from datetime import timedelta
from fractions import Fraction

import pytest

from quotas.ledger import state
from quotas.ledger.models.workloads import Workload
from quotas.planner import devices
from quotas.planner.demand import Device, Node, Share
from quotas.planner.snapshot import Snapshot
from quotas.pruning import services as pruning
from quotas.replay import past_jobs
from quotas.replay.engine import replay
from quotas.replay.jobs import SimulationError
from quotas.replay.results import compare
from tests.world import team


def history(world, start, since=0, snapshot=None):
    now = world.clock.now
    return past_jobs.scenario(snapshot or state.current_snapshot(), start + timedelta(seconds=since), now, now)


def test_the_present_policy_gives_what_happened(world):
    world.start(team("vision", namespaces=["lab"], a100=2))
    start = world.clock.now
    first = world.running("lab", 2)
    world.clock.advance(10)
    second = world.refused("lab", 1)
    world.refused("lab", 2)
    world.clock.advance(90)
    world.end(first)
    assert world.filter(second, ["a100-1"]).passed
    world.see(second, node="a100-1", bound_at=world.clock.now)
    world.clock.advance(50)

    scenario = history(world, start)
    stretches = replay(scenario, state.current_snapshot().policy_index.policy, starvation=600).stretches
    assert [(s.team, s.queued, s.started, s.ended) for s in stretches] == [
        ("vision", 0, 0, 100),
        ("vision", 10, 100, 150),
    ]
    assert scenario.notes == ["Left out, since they did not start and so have no run time: 1 of the period's pods."]
    assert [(job.arrival, job.duration) for job in history(world, start, since=60).jobs] == [(0, 40), (0, 50)]


def test_each_run_of_a_gang_is_one_job(world):
    world.start(team("vision", any=8))
    start = world.clock.now
    for size in (2, 3):
        pods = [world.pod("vision", gang="Gang/train", gang_size=2) for _ in range(size)]
        pods = [world.see(pod, node="a100-1", bound_at=world.clock.now) for pod in pods]
        world.clock.advance(100)
        for pod in pods:
            world.end(pod)
    jobs = history(world, start).jobs
    assert sorted((job.arrival, job.pods[0].copies) for job in jobs) == [(0, 2), (100, 1), (100, 2)]


@pytest.mark.parametrize("size", [0, 1])
def test_a_gang_of_under_two_is_none(world, size):
    world.start(team("vision", any=8))
    start = world.clock.now
    for _ in range(2):
        world.running("vision")
    Workload.objects.update(gang="Job/train", gang_size=size)
    world.clock.advance(100)
    assert [job.pods[0].copies for job in history(world, start).jobs] == [1, 1]


def test_what_a_gang_declares_is_passed_on(world):
    world.start(team("vision", any=8))
    start = world.clock.now
    wishes = {"gang": "Gang/train", "gang_size": 2, "same": "zone", "prefer_same": "rack", "apart": "host"}
    for limit in (300, 200):
        world.see(world.pod("vision", max_run_seconds=limit, **wishes), node="a100-1", bound_at=world.clock.now)
    Workload.objects.update(shares=[[50, 4]])
    world.clock.advance(100)
    (job,) = history(world, start).jobs
    assert (job.max_run, job.same, job.prefer_same, job.apart) == (300, "zone", "rack", "host")
    assert job.pods[0].shares == (Share(50, 4),)


def test_a_claim_is_asked_for_again(world):
    world.start(team("vision", any=8))
    start, card = world.clock.now, Device("gpu.nvidia.com/pool/0", "h100", Fraction(1))
    world.running("vision")
    Workload.objects.update(requests=devices.allocated([card]))
    world.clock.advance(100)
    policy_index = state.current_snapshot().policy_index
    snapshot = Snapshot(policy_index, [Node("dra", {}, {}, devices=(card,))], {})
    assert [
        s.ended for s in replay(history(world, start, snapshot=snapshot), policy_index.policy, starvation=600).stretches
    ] == [100]


def test_an_empty_period_says_so(world):
    with pytest.raises(SimulationError, match="No GPU pod ran"):
        history(world, world.clock.now, since=-60)


def test_utilisation_is_of_the_time_that_the_portal_has_a_record_of(world):
    def utilisation(days):
        present = state.current_policy()
        scenario = history(world, world.clock.now - timedelta(days=days))
        return compare(scenario, present, present, starvation=600).present.total.utilisation, len(scenario.notes)

    world.start(team("vision", any=16))
    long_ago = world.clock.now - timedelta(days=20)
    world.see(world.pod("vision", 2, created_at=long_ago), node="t4-1", bound_at=long_ago)
    first = world.running("vision", 5)
    world.clock.advance(3600)
    assert utilisation(30) == (7 / 16, 1)

    world.clock.advance(9 * 86400)
    world.end(first)
    world.running("vision", 5)
    world.clock.advance(40 * 86400)
    assert pruning.prune_workloads(world.clock.now, ()) == 1
    assert (utilisation(90), utilisation(30)) == ((7 / 16, 1), (7 / 16, 0))
