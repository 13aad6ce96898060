"""A made-up organisation of any size, written through the ledger's own services with no cluster behind it."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from quotas.access.models import User
from quotas.access.services import viewer_of
from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.grants import services as requests
from quotas.kube.client import Json
from quotas.ledger import admission, inventory, pods, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace, Node
from quotas.planner.amounts import GPU
from quotas.planner.demand import Pod
from quotas.policy.editing import services as policy
from quotas.policy.models import Team
from quotas.policy.spec import parse_policy
from quotas.sandbox import manifests

MODELS = ("a100", "h100", "l4", "t4")
GPUS_PER_NODE = 16
TEAMS_PER_TREE = 10
PODS_PER_OWNER = 2
BATCH = 2000
LEAD = "lead"


@dataclass(frozen=True)
class Size:
    teams: int
    nodes: int
    workloads: int  # pods


def would_overwrite() -> bool:
    return any(table.objects.exists() for table in (Team, Node, User))


def fill(size: Size) -> None:
    """Nine pods in ten run, and the others wait for quota. The first names are team-0, job-0-0 and waiting-0-0."""
    running, now = size.workloads * 9 // 10, state.now()

    def team_of(owner: int) -> int:
        return owner % size.teams

    fill_running(replace(size, workloads=running), running // size.teams, team_of)
    for number in range(size.workloads - running):
        model = MODELS[number % len(MODELS)]
        pod = replace(_pod(number, "waiting", team_of), node_terms=[[[manifests.PRODUCT_LABEL, "In", [model]]]])
        admission.filter_nodes(replace(pod, requests={manifests.GPU: 3}), [f"node-{number % len(MODELS)}"])
    lead = viewer_of(User.objects.get_or_create(username=LEAD)[0])
    for team in lead.roles:
        requests.ask(lead, team, requests.Terms("any", GPU, None, now + timedelta(days=7)), "A deadline")


def fill_running(size: Size, limit: int, team_of: Callable[[int], int]) -> None:
    """Every pod runs. `team_of` gives a team's number for the number of a Job or Deployment."""
    policy.apply_document(parse_policy(policy_of(size, limit)), actor=Actor("benchmark", Via.COMMAND))
    _write_inventory(size)
    chance, now = random.Random(0), state.now()
    for start in range(0, size.workloads, BATCH):
        batch = []
        for number in range(start, min(start + BATCH, size.workloads)):
            since = now - timedelta(days=7 * chance.random())
            pod = _pod(number, "job", team_of)
            batch.append(replace(pod, node=f"node-{number % size.nodes}", created_at=since, bound_at=since))
        with lock_ledger() as txn:
            pods.record(txn, batch)
    with lock_ledger() as txn:
        pods.finish_list(txn, txn.snapshot.policy_index.own_resources)


def policy_of(size: Size, limit: int) -> Json:
    teams = []
    for number in range(size.teams):
        root = number - number % TEAMS_PER_TREE
        teams.append(
            {
                "name": f"team-{number}",
                "parent": None if number == root else f"team-{root}",
                "namespaces": [f"team-{number}"],
                "members": [{"user": f"member-{number}"}, *([{"user": LEAD, "role": "lead"}] * (number == 0))],
                "quotas": [
                    {"model": "any", "limit": limit * (TEAMS_PER_TREE if number == root else 1)},
                    {"model": "h100", "limit": limit},
                ],
            }
        )
    taints = [{"key": "example.com/pool", "effect": "PreferNoSchedule"}]
    pools = [{"name": "inference", "nodeSelector": {manifests.PRODUCT_LABEL: "l4"}, "taints": taints}]
    models = [{"name": model, "products": [model]} for model in MODELS]
    return {"teams": teams, "pools": pools, "models": models}


def _write_inventory(size: Size) -> None:
    nodes = [
        Node(
            name=f"node-{number}",
            labels={manifests.PRODUCT_LABEL: MODELS[number % len(MODELS)], "kubernetes.io/hostname": f"node-{number}"},
            allocatable={manifests.GPU: GPUS_PER_NODE},
        )
        for number in range(size.nodes)
    ]
    with lock_ledger() as txn:
        inventory.record(txn, Node, nodes)
        inventory.record(txn, Namespace, [Namespace(name=f"team-{number}") for number in range(size.teams)])


def _pod(number: int, kind: str, team_of: Callable[[int], int]) -> Pod:
    owner = number // PODS_PER_OWNER
    name = f"{kind}-{owner}-{number % PODS_PER_OWNER}"
    return Pod(
        uid=name,
        namespace=f"team-{team_of(owner)}",
        name=name,
        requests={manifests.GPU: 1},
        labels={"gpuquota.io/user": f"member-{team_of(owner)}", "pod-template-hash": kind},
        owner_kind="Job" if owner % 4 else "Deployment",
        owner_name=f"{kind}-{owner}",
    )
