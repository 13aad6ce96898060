"""Random jobs through the real ledger and a scheduler in miniature, which judges by its own count of the GPUs."""

import random
from collections import Counter
from datetime import timedelta
from itertools import count

import pytest

from quotas.ledger.models.reclaim import Reclaim
from quotas.ledger.models.workloads import Tally, Workload
from tests.lending.playing import team
from tests.lending.stage import Stage
from tests.world import GPU

RACKS = {"a100-1": "x", "a100-2": "x", "a100-3": "y", "a100-4": "y"}
LIMITS = {"lab": 24, "red": 16}
TEAMS = {"red": ("red", "lab"), "blue": ("blue", "lab"), "green": ("green",)}
STEP, STEPS = 400, 20
LONGEST_WAIT = timedelta(seconds=STEP * STEPS * 3 // 4)


class Run:
    def __init__(self, world, seed, gated):
        self.chance, self.world = random.Random(seed), world
        teams = team("lab", limit=24), team("red", 12, 16, "lab"), team("blue", 4, parent="lab"), team("green", 8)
        world.start(*teams, nodes=[], settings={"reclaim": seed > 0})
        for name, rack in RACKS.items():
            world.add_nodes(name, labels={"rack": rack})
        self.stage = Stage(world, dict.fromkeys(RACKS, 8), gated=gated, choose=self.chance.choice)
        self.jobs = {}  # each with its pods and how long it runs
        self._serial = count()

    def submit(self, namespace, size, gpus, same=""):
        stage, seconds = self.stage, self.chance.choice([1, 2, 3]) * STEP
        facts = {"max_run_seconds": self.chance.choice([None, seconds])}
        name = f"job-{next(self._serial)}"
        pods = stage.submit_gang(namespace, name, size, gpus, same=same, **facts) if size > 1 else None
        self.jobs[name] = pods or [stage.submit(namespace, gpus, **facts)], timedelta(seconds=seconds)

    def step(self):
        stage = self.stage
        stage.settle(STEP - 1).settle(1)
        for name, (pods, duration) in list(self.jobs.items()):
            left = [stage.pods[pod.uid] for pod in pods if pod.uid in stage.pods]
            assert len(left) in (0, len(pods)), "evicted in part"
            assert len({bool(pod.node) for pod in left}) <= 1, "bound in part"
            assert not pods[0].same or len({RACKS.get(pod.node) for pod in left}) <= 1
            if left and not left[0].node:
                assert self.world.clock.now - left[0].created_at < LONGEST_WAIT, "starved"
            elif not left or self.world.clock.now >= left[0].bound_at + duration:
                del self.jobs[name]
                stage.end(*left)
        use = Counter()
        for pod in stage.settle().pods.values():
            use.update(dict.fromkeys(TEAMS[pod.namespace], pod.requests[GPU] if pod.node else 0))
        assert all(use[name] <= limit for name, limit in LIMITS.items())


@pytest.mark.parametrize("gated", [False, True], ids=["filter", "gate"])
@pytest.mark.parametrize("seed", range(2))
def test_no_gang_is_bound_in_part_no_job_starves_and_no_eviction_is_in_vain(world, seed, gated):
    run = Run(world, seed, gated)
    for step in range(STEPS):
        chance = run.chance
        while sum(pod.requests[GPU] for pod in run.stage.pods.values() if not pod.gang) < 36:  # more than the nodes
            run.submit(chance.choice(["blue", "green"]), 1, chance.choice([2, 3, 4]))
        if step % 3 == 1:
            size, gpus = chance.choice([(2, 8), (3, 4), (4, 2), (2, 4)])
            run.submit(chance.choice(["red", *TEAMS]), size, gpus, chance.choice(["", "rack"]))
        run.step()
    while run.jobs:
        run.step()
    assert not Tally.objects.exclude(running=0, held=0, reserved=0).exists()
    assert not Workload.objects.exclude(planned_node="").exists()
    assert set(Reclaim.objects.exclude(evictions__evicted_at=None).values_list("stage", flat=True)) <= {"done"}
    assert bool(run.stage.evicted) == bool(seed)
