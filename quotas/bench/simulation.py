"""A made-up month of jobs, with fixed quotas and with lending, for timing `simulate`."""

import random

from quotas.planner.jobs import Pods
from quotas.policy.spec import Policy, parse_policy
from quotas.replay.jobs import PastJob, Scenario
from quotas.replay.trace import read_nodes

MONTH = 30 * 86400
NODE_GPUS = 8
SIZES = {1: 50, 2: 12, 4: 12, 8: 18, 16: 5, 32: 3}  # GPUs, and the percentage of jobs
BUSY_DAY = 3  # times a team's other days; one day in five is busy


def month(jobs: int, teams: int, nodes_each: int, load: float) -> Scenario:
    """`load` is the work offered, as a fraction of what the nodes can do in the month."""
    chance = random.Random(1)
    days = [(team, day) for team in range(teams) for day in range(30)]
    slots = chance.choices(days, [BUSY_DAY if chance.random() < 0.2 else 1 for _ in days], k=jobs)
    sizes = chance.choices(list(SIZES), list(SIZES.values()), k=jobs)
    lengths = [min(chance.lognormvariate(0, 1.5), 100) for _ in sizes]
    work = sum(size * length for size, length in zip(sizes, lengths, strict=True))
    scale = load * teams * nodes_each * NODE_GPUS * MONTH / work
    made = [
        PastJob(f"team-{team}", (day + chance.random()) * 86400, length * scale, (_pods(size),))
        for (team, day), size, length in zip(slots, sizes, lengths, strict=True)
    ]
    return Scenario(made, read_nodes([f"{teams * nodes_each}x{NODE_GPUS}"]), names_teams=True)


def policy(teams: int, nodes_each: int, *, lending: bool, shared_limit: bool = False) -> Policy:
    own = nodes_each * NODE_GPUS
    quota = {"model": "any", "guaranteed": own, "limit": None if lending else own}
    rows = [{"name": f"team-{n}", "parent": "all" if shared_limit else None, "quotas": [quota]} for n in range(teams)]
    parents = [{"name": "all", "quotas": [{"model": "any", "limit": own * teams}]}] if shared_limit else []
    return parse_policy({"settings": {"reclaim": lending}, "teams": [*parents, *rows]})


def _pods(gpus: int) -> Pods:
    return Pods(max(1, gpus // NODE_GPUS), min(gpus, NODE_GPUS))
