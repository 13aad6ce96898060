"""GPU nodes, and how far each pool is in place."""

from typing import Any

from django.http import QueryDict
from django.urls import path
from pydantic import model_validator

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Shape, TextOrNull, described, page_of, read_from
from quotas.access.rules import Viewer
from quotas.common.paging import paginate
from quotas.nodes import queries as nodes
from quotas.nodes.filters import NodeFilters


class Share(Shape):
    team: TextOrNull = described("Null for pods of no team, and when hidden.")
    hidden: bool = described("The sum for the teams that you do not see.")
    gpus: Gpus

    @model_validator(mode="before")
    @classmethod
    def _read(cls, share: nodes.Share) -> dict[str, Any]:
        return {"team": share.team, "hidden": share.team is None, "gpus": share.amount}


class Node(Shape):
    name: str
    ready: bool
    cordoned: bool
    gpus: Gpus = read_from("total")
    gpus_by_model: dict[str, Gpus] = read_from("capacity")
    running: Gpus = described("Of the pods that are bound to it.")
    free: Gpus = described("Zero while it is not ready, or is cordoned.")
    unavailable: Gpus = described("What would be free but for that.")
    shares: list[Share]
    pools: list[str]
    desired_taints: list[str] = described("Each as key=value:effect.")
    applied_taints: list[str]
    other_taints: list[str] = described("Set by others, and left alone.")
    autoscaler_taints: list[str] = described("In the policy and missing. Only the node's autoscaler may set them.")
    sync_error: TextOrNull


class PoolStatus(Shape):
    name: str
    node_selector: dict[str, str]
    teams: list[str] | None = described("Null when open to all. Otherwise those of its teams that you see.")
    taints: list[str]
    nodes: int
    tainted_nodes: int = described("Those that have all of its taints.")


@operation(page_of(Node), filters=NodeFilters)
def list_nodes(viewer: Viewer, query: QueryDict) -> object:
    """List the nodes that have GPUs or are in a pool."""
    return nodes.list_nodes(viewer, query)


@operation(page_of(PoolStatus))
def list_pool_status(viewer: Viewer, query: QueryDict) -> object:
    """List pools with their nodes and taints."""
    return paginate(query, nodes.list_pools(viewer))


urlpatterns = [
    path("nodes/", route(get=list_nodes)),
    path("pool-status/", route(get=list_pool_status)),  # not under pools/, where `status` may be a name
]
