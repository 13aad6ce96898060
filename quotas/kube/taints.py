"""Writing a node's taints. The list is replaced whole, so each write is conditional on the version that was read."""

from collections.abc import Callable, Iterable

import msgspec

from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats.objects import OWNED_TAINTS, NodeObject
from quotas.ledger.models.inventory import Node
from quotas.ledger.sync import Result
from quotas.planner import demand
from quotas.planner.taints import RawTaint, TaintPlan, plan_taints, spell

ATTEMPTS = 5

Desired = Callable[[demand.Node], list[RawTaint]]


def reconcile(cluster: Cluster, stored: Node, desired: Desired, *, trust_stored: bool) -> Result | None:
    """Returns nothing for a node that neither has nor needs a taint of ours."""
    node, wrote = stored, False
    try:
        if not trust_stored or _needs_write(stored, _plan(stored, desired)):
            written = _write(cluster, stored.name, desired)
            if written is None:
                return None
            node, wrote = written
        error = "; ".join(_plan(node, desired).conflicts)
    except ClusterError as failure:
        error = str(failure)
    wanted = desired(node.facts())
    relevant = {*map(spell, wanted), *node.owned_taints}
    applied = [taint for taint in node.taints if spell(taint) in relevant]
    return Result(summary(wanted), summary(applied), wrote, error) if wanted or applied or error else None


def summary(taints: Iterable[RawTaint]) -> str:
    """As a node's record holds them."""
    return ",".join(sorted(map(spell, taints)))


def _plan(node: Node, desired: Desired) -> TaintPlan:
    return plan_taints(desired(node.facts()), node.taints, node.owned_taints)


def _needs_write(node: Node, plan: TaintPlan) -> bool:
    return (plan.taints, plan.owned) != (node.taints, node.owned_taints)


def _write(cluster: Cluster, name: str, desired: Desired) -> tuple[Node, bool] | None:
    path = f"/api/v1/nodes/{name}"
    for _ in range(ATTEMPTS):
        if (found := cluster.find(path)) is None:
            return None
        fresh = msgspec.convert(found, NodeObject)
        node = fresh.row()
        plan = _plan(node, desired)
        if not _needs_write(node, plan):
            return node, False
        metadata = {
            "resourceVersion": fresh.metadata.resource_version,
            "annotations": {OWNED_TAINTS: ",".join(plan.owned) or None},
        }
        try:
            answer = cluster.patch(path, {"metadata": metadata, "spec": {"taints": plan.taints or None}})
            return msgspec.convert(answer, NodeObject).row(), True
        except ClusterError as error:
            if error.status != 409:
                raise
    raise ClusterError(409, f"node {name} changed during each of {ATTEMPTS} attempts to taint it")
