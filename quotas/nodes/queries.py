"""GPU nodes with who uses them, and pools."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Sum
from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.common.paging import Page, paginate
from quotas.ledger import state
from quotas.ledger.capacity import capacity_by_node, free_by_node, out_of_service
from quotas.ledger.models.inventory import Node
from quotas.ledger.models.sync import SyncTarget
from quotas.ledger.models.workloads import Charge
from quotas.nodes.filters import NodeFilters
from quotas.planner.amounts import Amounts
from quotas.planner.snapshot import Snapshot
from quotas.planner.taints import desired_taints, policy_taints, spell
from quotas.policy.spec import Pool


@dataclass(frozen=True)
class Share:
    team: str | None  # None: teams that the viewer does not see. Empty: no team.
    amount: int


@dataclass(frozen=True)
class NodeView:
    name: str
    ready: bool
    cordoned: bool
    capacity: Amounts  # by model
    free: int
    unavailable: int
    shares: list[Share]
    pools: tuple[str, ...]
    desired_taints: list[str]
    applied_taints: list[str]  # ours, or the same as ours
    other_taints: list[str]
    sync_error: str
    autoscaler_taints: list[str]  # the policy's, which the node lacks and only its autoscaler may give it

    @property
    def total(self) -> int:
        return sum(self.capacity.values())

    @property
    def running(self) -> int:
        return sum(share.amount for share in self.shares)


@dataclass(frozen=True)
class Spare:
    """The GPUs that no bound pod has, by node and model."""

    free: dict[str, Amounts]
    unavailable: dict[str, Amounts]  # on nodes that are not ready, or are cordoned


@dataclass(frozen=True)
class NodePage(Page[NodeView]):
    """With the sums of all its pages."""

    capacity: int
    free: int
    unavailable: int


@dataclass(frozen=True)
class PoolView:
    name: str
    node_selector: dict[str, str]
    teams: list[str] | None  # None: open to all. Otherwise those of its teams that the viewer sees.
    taints: list[str]
    nodes: int
    tainted_nodes: int  # those that have all of its taints


def spare_gpus(capacity: dict[str, Amounts]) -> Spare:
    unused, closed = free_by_node(capacity), out_of_service()
    unavailable = {name: unused.pop(name) for name in closed & unused.keys()}
    return Spare(unused, unavailable)


def list_nodes(viewer: Viewer, query: QueryDict) -> NodePage:
    """Nodes with GPUs, or in a pool."""
    snapshot, capacity = state.current_snapshot(), capacity_by_node()
    rows, chosen = NodeFilters.apply(viewer, query, Node.objects.all())
    names = sorted(
        name
        for name in rows.values_list("name", flat=True)
        if (node_class := snapshot.class_of.get(name))
        and (chosen["pool"] in node_class.pools if chosen["pool"] else node_class.offers or node_class.pools)
    )
    sort = chosen["sort"] or "name"
    spare, model = spare_gpus(capacity), chosen["model"]
    if chosen["show"] == "free":
        names = [name for name in names if _sum(spare.free, [name], model)]
    amounts = spare.free if "free" in sort else capacity
    names.sort(key=None if "name" in sort else lambda name: _sum(amounts, [name]), reverse="-" in sort)
    page = paginate(query, names, lambda shown: _views(viewer, snapshot, shown, capacity, spare))
    sums = (_sum(amounts, names, model) for amounts in (capacity, spare.free, spare.unavailable))
    return NodePage(page.items, page.number, page.size, page.count, *sums)


def list_pools(viewer: Viewer) -> list[PoolView]:
    snapshot = state.current_snapshot()
    present = {
        name: set(map(spell, taints)) for name, taints in Node.objects.exclude(taints=[]).values_list("name", "taints")
    }
    members = defaultdict(list)
    for name, node_class in snapshot.class_of.items():
        for pool in node_class.pools:
            members[pool].append(name)
    return [_pool_view(viewer, pool, members[pool.name], present) for pool in snapshot.policy_index.policy.pools]


def _pool_view(viewer: Viewer, pool: Pool, nodes: list[str], present: dict[str, set[str]]) -> PoolView:
    taints = [spell(taint.as_document()) for taint in pool.taints]
    return PoolView(
        pool.name,
        pool.node_selector,
        None if pool.teams is None else [team for team in pool.teams if viewer.sees(team)],
        taints,
        len(nodes),
        sum(present.get(name, set()).issuperset(taints) for name in nodes) if taints else 0,
    )


def _sum(by_node: dict[str, Amounts], names: Collection[str], model: str = "") -> int:
    return sum(amount for name in names for its, amount in by_node.get(name, {}).items() if model in ("", its))


def _views(
    viewer: Viewer, snapshot: Snapshot, names: list[str], capacity: dict[str, Amounts], spare: Spare
) -> list[NodeView]:
    shares: dict[str, Counter[str | None]] = defaultdict(Counter)
    charged = Charge.objects.filter(until=None, node__in=names).values_list("node", "team").annotate(Sum("amount"))
    for node, team, amount in charged.order_by("team"):
        shares[node][team if viewer.sees(team) else None] += int(amount)
    errors = dict(SyncTarget.objects.filter(kind="Node", name__in=names).values_list("name", "error"))
    stored = Node.objects.in_bulk(names)
    policy, views = snapshot.policy_index.policy, []
    for node in (stored[name] for name in names if name in stored):
        desired = sorted(map(spell, desired_taints(policy, node.facts())))
        present = set(map(spell, node.taints))
        ours = present & {*desired, *node.owned_taints}
        views.append(
            NodeView(
                name=node.name,
                ready=node.ready,
                cordoned=node.cordoned,
                capacity=capacity.get(node.name, {}),
                free=_sum(spare.free, [node.name]),
                unavailable=_sum(spare.unavailable, [node.name]),
                shares=[Share(*pair) for pair in sorted(shares[node.name].items(), key=lambda pair: pair[0] is None)],
                pools=snapshot.class_of[node.name].pools,
                desired_taints=desired,
                applied_taints=sorted(ours),
                other_taints=sorted(present - ours),
                sync_error=errors.get(node.name, "") if viewer.sees_all else "",
                autoscaler_taints=sorted({*map(spell, policy_taints(policy, node.facts()))} - present - {*desired}),
            )
        )
    return views
