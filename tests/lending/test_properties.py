"""Random clusters. Each plan is judged by arithmetic that shares nothing with the rules."""

import json
from collections import Counter
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from quotas.planner.amounts import GPU
from quotas.planner.cluster import Cluster
from quotas.planner.demand import Node
from quotas.planner.jobs import Job, JobSpec, Pods, Run, Slot, total_of
from quotas.planner.plan import Evict, plan
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import parse_policy

NODES = {"a-1": "a", "a-2": "a", "b-1": "b"}
GPUS, CPUS = 4, 8
PARENTS = {"owner": "lab", "sibling": "lab", "guest": "shop", "loner": None}


class Pod(NamedTuple):
    job: str
    team: str
    node: str
    gpus: int
    cpu: int
    priority: int = 0
    started: int = 0
    evictable: bool = True


def chain(team):
    return [name for name in (team, PARENTS.get(team)) if name]


def amounts(node, gpus):
    return {NODES[node]: gpus * GPU, "any": gpus * GPU}


def covered(guarantee, tenants):
    """How many of these pods' GPUs the guarantee covers, counted one GPU at a time."""
    left, total = Counter(guarantee), 0
    for model in [NODES[tenant.node] for tenant in tenants for _ in range(tenant.gpus)]:
        if source := next((name for name in (model, "spare") if left[name]), None):
            left[source] -= 1
            total += 1
    return total


def make_case(random):
    guarantees = {name: {key: random.choice([0, 0, 1, 2]) for key in ("a", "b", "spare")} for name in PARENTS}
    guarantees["owner"][random.choice(["a", "spare"])] += random.randint(1, 6)
    guarantees["shop"] = guarantees["guest"] | {"spare": guarantees["guest"]["spare"] + random.choice([0, 0, 2])}
    tenants = []
    for node in NODES:
        gpus, cpus = GPUS, CPUS
        while gpus and random.random() < 0.93:
            size, cpu = random.randint(1, gpus), random.randint(0, min(cpus, 4))
            gpus, cpus = gpus - size, cpus - cpu
            owner = random.choice([*PARENTS, "sibling", "guest"])
            job = random.choice([f"pod-{len(tenants)}"] * 3 + [f"gang of {owner}"])
            facts = (random.randint(0, 1), random.randint(0, 99), random.random() < 0.9)
            tenants.append(Pod(job, owner, node, size, cpu, *facts))
    in_lab = sum(tenant.gpus for tenant in tenants if "lab" in chain(tenant.team))
    promised = sum(sum(guarantees[name].values()) for name in ("owner", "sibling"))
    return guarantees, tenants, max(promised, in_lab + random.randint(-1, 3))


def make_cluster(guarantees, tenants, limit):
    teams = [{"name": "lab", "quotas": [{"model": "any", "limit": limit}]}]
    for name, own in guarantees.items():
        rows = {"a": own["a"], "b": own["b"], "any": sum(own.values())}
        quotas = [{"model": model, "guaranteed": gpus} for model, gpus in rows.items()]
        teams.append({"name": name, "parent": PARENTS.get(name), "quotas": quotas})
    labels = {name: {"nvidia.com/gpu.product": model, "name": name} for name, model in NODES.items()}
    nodes = [Node(name, labels[name], {"nvidia.com/gpu": GPUS}, CPUS) for name in NODES]
    policy = parse_policy({"teams": teams, "settings": {"reclaim": True}})
    cluster = Cluster(Snapshot(PolicyIndex(policy), nodes, {}), 600)
    for job in dict.fromkeys(tenant.job for tenant in tenants):
        pods = [tenant for tenant in tenants if tenant.job == job]
        slots = [Slot(p.node, 1, (("any", p.gpus * GPU), ("cpu", p.cpu)), amounts(p.node, p.gpus)) for p in pods]
        first, evictable = pods[0], all(pod.evictable for pod in pods)
        place = (-first.priority, 0, 0)
        cluster.add_run(Run(job, first.team, slots, total_of(slots), first.started, place, evictable=evictable))
    return cluster


def test_a_plan_takes_only_what_is_borrowed_and_then_the_preemptor_fits():
    seen = Counter()

    @settings(max_examples=600)
    @given(st.randoms(use_true_random=True))
    def check(random):
        guarantees, tenants, limit = make_case(random)
        cluster, needs = make_cluster(guarantees, tenants, limit), []
        for _ in range(random.choice([1, 1, 2])):
            needs.append(
                (random.randint(1, 3), random.randint(0, 6), random.sample(sorted(NODES), random.randint(2, 3)))
            )
        pods = (Pods(gpus=gpus, cpu=cpu, terms=json.dumps([[["name", "In", nodes]]])) for gpus, cpu, nodes in needs)
        cluster.enqueue(Job("preemptor", JobSpec("owner", tuple(pods)), 100))
        evictions = [decision for decision in plan(cluster, 100).decisions if isinstance(decision, Evict)]
        assert [it for it in plan(cluster, 100).decisions if isinstance(it, Evict)] == evictions  # nothing was changed
        seen["evicting" if evictions else "other"] += 1
        if not evictions:
            return
        ((_, slots, runs, *_),) = evictions
        placed = [Pod("preemptor", "owner", slot.node, *needs[slot.part][:2]) for slot in slots]
        victims = [tenant for tenant in tenants if tenant.job in {run.key for run in runs}]

        def of(team, pods):
            return [pod for pod in pods if team in chain(pod.team)]

        def fits(pods):
            on = [[pod for pod in pods if pod.node == node] for node in NODES]
            on_nodes = all(sum(p.gpus for p in here) <= GPUS and sum(p.cpu for p in here) <= CPUS for here in on)
            return on_nodes and sum(pod.gpus for pod in of("lab", pods)) <= limit

        staying = [tenant for tenant in tenants if tenant not in victims]
        assert sorted(slot.part for slot in slots) == list(range(len(needs)))
        assert all(slot.node in needs[slot.part][2] for slot in slots)
        assert fits(staying + placed)
        for team, guarantee in guarantees.items():
            assert covered(guarantee, of(team, staying)) == covered(guarantee, of(team, tenants))
        before, after = (covered(guarantees["owner"], of("owner", pods)) for pods in (staying, staying + placed))
        assert after - before == sum(pod.gpus for pod in placed)
        assert all(victim.evictable and victim.team != "owner" for victim in victims)
        for run in runs:  # none goes needlessly
            assert not fits(staying + placed + [victim for victim in victims if victim.job == run.key])

    check()
    assert seen["evicting"] > 60
