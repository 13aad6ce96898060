"""A full cluster with a long queue. Every size of it has the same teams, sizes of job and ages."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import count, cycle
from typing import NamedTuple

from quotas.policy.spec import Policy, parse_policy

NODE_GPUS = 8
BLOCK = 10  # nodes, after which the mix repeats
STARVATION_SECONDS = 600
TEAMS = [f"team-{number}" for number in range(10)]
LENDERS = TEAMS[:2]  # they use half of their guarantee and ask for no more; the others borrow the rest
OWNERS = TEAMS[2:5]  # they use just their guarantee, so one of their pods' ends lets them reclaim
# The pods and GPUs of each job in a block. They fill its nodes in turn.
RUNNING = [(4, 8), (2, 8), (1, 8), (1, 4), (1, 4), (1, 4), (1, 2), (1, 2), (1, 2), (1, 2), *[(1, 1)] * 4]
WAITING = [(1, 1), (1, 8), (1, 2), (2, 8), (1, 1), (1, 4), (1, 1), (4, 8), (1, 4), (1, 2), (1, 8)]
STARVED_ONE_IN = 5  # of the jobs of a node or more
LONGEST_RUN = 86400


class MadeJob(NamedTuple):
    name: str
    team: str
    pods: int
    gpus: int  # of each pod
    age: float  # of its run or its wait
    nodes: tuple[str, ...] = ()


class Sample(NamedTuple):
    seconds: float  # of CPU
    has_reserved_room: bool
    starts: int
    evictions: int


class Mix:
    def __init__(self, size: int) -> None:
        self.nodes = [f"node-{number}" for number in range(size)]
        self._chance, self._names = random.Random(1), (f"job-{number}" for number in count())
        self._coming = zip(cycle(TEAMS[len(LENDERS) :]), cycle(WAITING))
        self.running = list(self._fill())
        self.waiting = [self._waiter(number) for number in range(size)]

    def policy(self) -> Policy:
        used = Counter[str]()
        for job in self.running:
            used[job.team] += job.pods * job.gpus
        guarantees = {team: used[team] * 2 for team in LENDERS} | {team: used[team] for team in OWNERS}
        left = max(0, len(self.nodes) * NODE_GPUS - sum(guarantees.values())) // (len(TEAMS) - len(guarantees))
        teams = [
            {"name": team, "namespaces": [team], "quotas": [{"model": "any", "guaranteed": guarantees.get(team, left)}]}
            for team in TEAMS
        ]
        return parse_policy({"settings": {"reclaim": True, "evictionsPerMinute": 10_000}, "teams": teams})

    def endings(self) -> Iterator[MadeJob]:
        """Single pods, in the same order of teams and sizes whatever the size of the cluster."""
        by_kind: dict[tuple[str, int], list[MadeJob]] = {}
        for job in sorted(self.running, key=lambda job: job.age):  # the eldest, popped first, is seldom a victim
            if job.pods == 1:
                by_kind.setdefault((job.team, job.gpus), []).append(job)
        kinds = sorted(by_kind)
        random.Random(2).shuffle(kinds)
        while any(by_kind.values()):
            yield from (by_kind[kind].pop() for kind in kinds if by_kind[kind])

    def newcomer(self) -> MadeJob:
        """To keep the queue as long as it was."""
        team, (pods, gpus) = next(self._coming)
        return MadeJob(next(self._names), team, pods, gpus, 0)

    def _waiter(self, number: int) -> MadeJob:
        job = self.newcomer()
        is_starved = job.gpus == NODE_GPUS and number % STARVED_ONE_IN == 0
        return job._replace(age=self._chance.uniform(*((2, 6) if is_starved else (0, 0.25))) * STARVATION_SECONDS)

    def _fill(self) -> Iterator[MadeJob]:
        taken = 0
        for block in range(len(self.nodes) // BLOCK):
            for position, (pods, gpus) in enumerate(RUNNING):
                nodes = tuple(self.nodes[taken // NODE_GPUS + number] for number in range(pods))
                team, age = TEAMS[(block + position) % len(TEAMS)], self._chance.uniform(60, LONGEST_RUN)
                yield MadeJob(next(self._names), team, pods, gpus, age, nodes)
                taken += pods * gpus
