"""Random clusters. Each plan is judged by arithmetic that shares nothing with the rules."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from quotas.planner.reclaim import Need, Scene, Tenant

from quotas.planner.amounts import GPU
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.usage import Usage
from quotas.policy.spec import parse_policy

NODES = {"a-1": "a", "a-2": "a", "b-1": "b"}
GPUS, CPUS = 4, 8
PARENTS = {"owner": "lab", "sibling": "lab", "guest": "shop", "loner": None}
START = datetime(2030, 1, 1, tzinfo=UTC)


def chain(team):
    return [name for name in (team, PARENTS.get(team)) if name]


def amounts(node, gpus):
    return {NODES[node]: gpus * GPU, "any": gpus * GPU}


def covered(guarantee, tenants):
    """How many of these pods' GPUs the guarantee covers, counted one GPU at a time."""
    left, total = Counter(guarantee), 0
    for model in [NODES[tenant.node] for tenant in tenants for _ in range(tenant.takes["any"] // GPU)]:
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
            facts = (random.randint(0, 1), START + timedelta(seconds=random.randint(0, 99)), random.random() < 0.9)
            owner, takes = random.choice([*PARENTS, "sibling", "guest"]), {"any": size * GPU, "cpu": cpu}
            gang = random.choice(["", "", "", "g"])
            tenants.append(Tenant(f"pod-{len(tenants)}", owner, node, amounts(node, size), takes, *facts, gang))
    in_lab = sum(tenant.takes["any"] // GPU for tenant in tenants if "lab" in chain(tenant.team))
    promised = sum(sum(guarantees[name].values()) for name in ("owner", "sibling"))
    return guarantees, tenants, max(promised, in_lab + random.randint(-1, 3))


def make_scene(guarantees, tenants, limit):
    teams = [{"name": "lab", "quotas": [{"model": "any", "limit": limit}]}]
    for name, own in guarantees.items():
        rows = {"a": own["a"], "b": own["b"], "any": sum(own.values())}
        quotas = [{"model": model, "guaranteed": gpus} for model, gpus in rows.items()]
        teams.append({"name": name, "parent": PARENTS.get(name), "quotas": quotas})
    usage = Usage()
    for tenant in tenants:
        usage.used.update({(name, model): n for name in chain(tenant.team) for model, n in tenant.amounts.items()})
    capacity = {node: {"any": GPUS * GPU, "cpu": CPUS} for node in NODES}
    return Scene(PolicyIndex(parse_policy({"teams": teams})), usage, capacity, tenants)


def test_a_plan_takes_only_what_is_borrowed_and_then_the_preemptor_fits():
    seen = Counter()

    @settings(max_examples=600)
    @given(st.randoms(use_true_random=True))
    def check(random):
        guarantees, tenants, limit = make_case(random)
        scene, needs = make_scene(guarantees, tenants, limit), []
        for index in range(random.choice([1, 1, 2])):
            gpus, allowed = random.randint(1, 3), random.sample(sorted(NODES), random.randint(2, 3))
            choices = [
                (amounts(node, gpus), [n for n in allowed if NODES[n] == NODES[node]]) for node in ("a-1", "b-1")
            ]
            needs.append(Need(f"preemptor-{index}", {"cpu": random.randint(0, 6)}, choices))
        scene.budgets_of = {tenant.uid: ["budget"] for tenant in tenants if random.random() < 0.2}
        scene.disruptions["budget"] = allowance = random.randint(0, 1)
        plan = scene.plan("owner", needs)
        assert scene.plan("owner", needs) == plan  # a search leaves the scene as it was
        seen["evicting" if plan and plan.victims else "other"] += 1
        if not plan:
            return
        placed = [
            Tenant(need.uid, "owner", node, demand, {"any": demand["any"], **need.takes}, 0, START)
            for need, node, demand in plan.places
        ]

        def of(team, pods):
            return [pod for pod in pods if team in chain(pod.team)]

        def fits(pods):
            used = {(n, key): sum(p.takes[key] for p in pods if p.node == n) for n in NODES for key in ("any", "cpu")}
            on_nodes = all(amount <= (CPUS if key == "cpu" else GPUS * GPU) for (_, key), amount in used.items())
            return on_nodes and sum(pod.takes["any"] for pod in of("lab", pods)) <= limit * GPU

        staying = [tenant for tenant in tenants if tenant not in plan.victims]
        assert len(placed) == len(needs)
        assert all(
            any(node in nodes and demand == d for d, nodes in need.choices) for need, node, demand in plan.places
        )
        assert fits(staying + placed)
        for team, guarantee in guarantees.items():
            assert covered(guarantee, of(team, staying)) == covered(guarantee, of(team, tenants))
        before, after = (covered(guarantees["owner"], of("owner", pods)) for pods in (staying, staying + placed))
        assert after - before == sum(pod.takes["any"] // GPU for pod in placed)
        assert all(victim.evictable and victim.team != "owner" for victim in plan.victims)
        assert sum(victim.uid in scene.budgets_of for victim in plan.victims) <= allowance
        for victim in plan.victims:
            together = [
                t for t in tenants if t is victim or (t.gang and (t.team, t.gang) == (victim.team, victim.gang))
            ]
            assert all(tenant in plan.victims for tenant in together)
            assert len(needs) > 1 or not fits(staying + placed + together)  # none goes needlessly

    check()
    assert seen["evicting"] > 60
