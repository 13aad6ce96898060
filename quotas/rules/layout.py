"""The cluster as a policy sees it: which team owns a namespace, and what each node offers to whom."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from quotas.rules.amounts import UNKNOWN, Amounts, to_amount, with_total
from quotas.rules.demand import Node, Requests
from quotas.rules.rulebook import UNASSIGNED, Ownership, Rulebook
from quotas.rules.selectors import NODE_NAME, NodeTerms, selects, terms_allow

MAX_GROUPINGS = 100  # cached for each set of label keys, which pods' authors choose


@dataclass(frozen=True)
class Offer:
    model: str
    gpus_per_unit: Fraction


@dataclass(frozen=True, eq=False)
class NodeClass:
    """Nodes that no decision can tell apart. One layout has one instance of each, so they compare by identity."""

    offers: Mapping[str, Offer]  # by resource
    pools: tuple[str, ...]

    def demand(self, requests: Requests) -> Amounts | None:
        """What these GPU requests cost here, or None if the node lacks one of the resources."""
        if not requests.keys() <= self.offers.keys():
            return None
        return _cost(requests, self.offers)


def _cost(requests: Requests, offers: Mapping[str, Offer]) -> Amounts:
    amounts: Counter[str] = Counter()
    for resource, units in requests.items():
        amounts[offers[resource].model] += to_amount(units * offers[resource].gpus_per_unit)
    return with_total(+amounts)


class Layout:
    def __init__(self, rulebook: Rulebook, nodes: Iterable[Node], namespaces: Mapping[str, Mapping[str, str]]) -> None:
        self.rulebook = rulebook
        self.nodes = {node.name: node for node in nodes}
        self.namespaces = namespaces
        self.class_of: dict[str, NodeClass] = {}
        self._ownerships: dict[str, Ownership | None] = {}
        self._alike: dict[tuple[str, ...], list[list[str]]] = {}
        classes: dict[object, NodeClass] = {}
        for node in self.nodes.values():
            offers = self._offers(sorted(node.allocatable.keys() & rulebook.resources.keys()), node)
            pools = tuple(pool.name for pool in rulebook.policy.pools if selects(pool.node_selector, node.labels))
            self.class_of[node.name] = classes.setdefault((*offers.items(), pools), NodeClass(offers, pools))

    def ownership(self, namespace: str) -> Ownership | None:
        if namespace not in self._ownerships:
            self._ownerships[namespace] = self.rulebook.ownership(namespace, self.namespaces.get(namespace))
        return self._ownerships[namespace]

    def team_of(self, namespace: str) -> str:
        ownership = self.ownership(namespace)
        return ownership.team if ownership else UNASSIGNED

    def by_class(self, names: Iterable[str]) -> dict[NodeClass | None, list[str]]:
        """Node names grouped by class; those that are not stored are under None."""
        groups: dict[NodeClass | None, list[str]] = defaultdict(list)
        for name in names:
            groups[self.class_of.get(name)].append(name)
        return groups

    def matching(self, terms: NodeTerms) -> Iterator[list[str]]:
        """The nodes that a pod's affinity allows, in groups of one class. Each group is judged by its first node."""
        keys = tuple(sorted({requirement[0] for term in terms for requirement in term}))
        if (alike := self._alike.get(keys)) is None:
            groups: dict[object, list[str]] = defaultdict(list)
            for name, node in self.nodes.items():
                values = (name if key == NODE_NAME else node.labels.get(key) for key in keys)
                groups[self.class_of[name], *values].append(name)
            if len(self._alike) >= MAX_GROUPINGS:
                self._alike = {}
            alike = self._alike[keys] = list(groups.values())
        return (names for names in alike if terms_allow(terms, names[0], self.nodes[names[0]].labels))

    def models(self) -> set[str]:
        """Those in the policy or on a node."""
        on_nodes = {offer.model for node_class in set(self.class_of.values()) for offer in node_class.offers.values()}
        return on_nodes | {model.name for model in self.rulebook.policy.models}

    def charge(self, requests: Requests, node: str) -> Amounts:
        """What a bound pod costs, even if its node is not stored or has stopped advertising the resource."""
        requests = self.rulebook.gpu_requests(requests)
        return _cost(requests, self._offers(requests, self.nodes.get(node)))

    def capacity(self, node: str) -> Amounts:
        return self.charge(self.nodes[node].allocatable, node) if node in self.nodes else {}

    def _offers(self, resources: Iterable[str], node: Node | None) -> dict[str, Offer]:
        return {
            resource: Offer(
                self.rulebook.model_of(resource, node.labels) if node else UNKNOWN,
                self.rulebook.resources[resource].gpus_per_unit,
            )
            for resource in resources
        }
