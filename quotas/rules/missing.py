"""Facts that a node or a namespace had and now lacks. A labeller that restarts must not change what anything costs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta

from quotas.rules.demand import Node, Requests
from quotas.rules.resources import names_product, names_share
from quotas.rules.rulebook import Rulebook

GRACE = timedelta(minutes=10)
"""For how long pods that are not bound yet are judged by a missing fact. A bound pod keeps it until it ends."""

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Missing:
    """Each with its last value."""

    labels: Labels = field(default_factory=dict)
    units: Requests = field(default_factory=dict)  # of a node's GPU resources

    def __bool__(self) -> bool:
        return bool(self.labels or self.units)


NOTHING = Missing()


def restored(name: str, node: Node | None, missing: Missing) -> Node | None:
    """The node as it was last known. What it says now always wins."""
    if not missing:
        return node
    node = node or Node(name, {}, {})
    offered = {resource: units for resource, units in node.allocatable.items() if units}
    return replace(
        node, labels={**missing.labels, **node.labels}, allocatable=node.allocatable | missing.units | offered
    )


def from_node(rulebook: Rulebook, before: Node | None, after: Node | None, *, with_pools: bool) -> Missing:
    """What decides the model and the share of its GPUs and, `with_pools`, their price.

    A fact that another has replaced is not missing: a new product has no use for the old one's replicas.
    """
    if not before:
        return NOTHING
    after = after or Node(before.name, {}, {})
    new = {key for key, value in after.labels.items() if before.labels.get(key) != value}
    products = {key for key in (*before.labels, *new) if _names_product(rulebook, key)}
    hardware = products | set(filter(names_share, before.labels))
    models, pools = rulebook.model_label_keys, rulebook.pool_label_keys
    keys = set() if new & products else set(hardware)
    keys |= set() if new & models else models - hardware
    keys |= set() if new & pools or not with_pools else pools - models - hardware

    had, has = rulebook.gpu_requests(before.allocatable), rulebook.gpu_requests(after.allocatable)
    units = {name: had[name] for name in had.keys() - has.keys()} if has.keys() <= had.keys() else {}
    return Missing(_absent(before.labels, after.labels, keys), units)


def from_namespace(rulebook: Rulebook, before: Labels | None, after: Labels | None) -> Missing:
    """What decides its team."""
    return Missing(_absent(before or {}, after or {}, rulebook.team_label_keys))


def of_hardware(rulebook: Rulebook, missing: Missing) -> Missing:
    """The part that cannot change under a running pod."""
    labels = missing.labels.items()
    return Missing({key: value for key, value in labels if _names_product(rulebook, key) or names_share(key)})


def _names_product(rulebook: Rulebook, key: str) -> bool:
    return names_product(key) or any(key in resource.model_labels for resource in rulebook.own_resources.values())


def _absent(before: Labels, after: Labels, keys: Collection[str]) -> dict[str, str]:
    return {key: value for key, value in before.items() if key in keys and key not in after}
