"""Nodes that are kept for waiting pods."""

from collections.abc import Mapping, Sequence

from quotas.planner.admission import check_quota, demand_on
from quotas.planner.amounts import ANY
from quotas.planner.demand import Requests
from quotas.planner.selectors import NodeTerms
from quotas.planner.snapshot import Snapshot
from quotas.planner.usage import Usage

KeptNodes = Mapping[str, Mapping[str, str | None]]
"""For each node the UIDs that it is kept for, each with the only team that is kept off, or None for every team."""


def open_to(kept: KeptNodes, uid: str, team: str, nodes: Sequence[str]) -> tuple[list[str], list[str]]:
    """The nodes that the pod may go to, and the others. If a node was cleared for it and is on offer, it goes there."""
    closed = {node for node, pods in kept.items() if _is_closed(pods, uid, team)}
    if own := [node for node in nodes if node in kept and kept[node].get(uid, team) is None]:
        return own, [node for node in nodes if node not in own]
    return [node for node in nodes if node not in closed], [node for node in nodes if node in closed]


def to_drain(
    snapshot: Snapshot,
    namespace: str,
    requests: Requests,
    terms: NodeTerms,
    pods: int,
    free: Mapping[str, int],
    own: Mapping[str, int],
) -> list[str]:
    """A node for each of these pods, where only their team's `own` use is in the way. None if there is room anyway."""
    policy_index = snapshot.policy_index
    lacking: dict[str, int] = {}
    for names in snapshot.matching(terms):
        demand = demand_on(snapshot, namespace, policy_index.gpu_requests(requests), snapshot.class_of[names[0]])
        if isinstance(demand, dict) and not check_quota(
            policy_index, Usage(), snapshot.team_of(namespace), demand, {}, {}
        ):
            lacking |= {name: max(0, demand.get(ANY, 0) - free[name]) for name in names if name in free}
    return soonest_free(lacking, pods, own)


def soonest_free(lacking: Mapping[str, int], pods: int, own: Mapping[str, int]) -> list[str]:
    """The same, given how much each allowed node lacks for one of the pods."""
    nodes = sorted((name for name, amount in lacking.items() if amount <= own.get(name, 0)), key=lacking.__getitem__)
    return nodes[:pods] if len(nodes) >= pods and lacking[nodes[pods - 1]] else []


def _is_closed(pods: Mapping[str, str | None], uid: str, team: str) -> bool:
    owners = [pod for pod, only in pods.items() if only is None] or [pod for pod, only in pods.items() if only == team]
    return bool(owners) and uid not in owners
