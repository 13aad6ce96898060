"""Which GPU pods are on each node. Each process keeps a copy, and reads only the rows that changed since."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from quotas.models import Ledger, Workload
from quotas.models.ledger import State
from quotas.rules import cards
from quotas.rules.amounts import ANY, GPU
from quotas.rules.demand import Node
from quotas.rules.layout import Layout, NodeClass
from quotas.rules.packing import Ask, Vacancy


class _Tenant(NamedTuple):
    node: str  # empty unless it runs, or holds cards
    ask: Ask
    cards: Sequence[Sequence[int]]


class Occupancy:
    def __init__(self, epoch: str) -> None:
        self.epoch, self.revision = epoch, -1
        self.usual: Counter[Ask] = Counter()  # of all live pods
        self._tenants: dict[str, _Tenant] = {}
        self._on_node: dict[str, dict[str, _Tenant]] = defaultdict(dict)
        self._vacancies: dict[str, tuple[NodeClass, cards.Free, Vacancy]] = {}

    def catch_up(self, revision: int) -> None:
        if revision <= self.revision:
            return
        rows = Workload.objects.live() if self.revision < 0 else Workload.objects.filter(changed__gt=self.revision)
        for uid, state, node, size, shares, cpu, memory, parts in rows.values_list(
            "uid", "state", "node", "size", "shares", "cpu", "memory", "cards"
        ):
            if old := self._tenants.pop(uid, None):
                self._count(uid, old, -1)
            if state != State.ENDED:
                self._tenants[uid] = _Tenant(
                    "" if state == State.WAITING else node, ask_of(size, shares, cpu, memory), parts
                )
                self._count(uid, self._tenants[uid], 1)
        self.revision = revision

    def of(self, layout: Layout, name: str, without: Collection[str] = ()) -> tuple[cards.Free, Vacancy]:
        """What is free on a stored node, or would be without these pods."""
        node, tenants = layout.nodes[name], self._on_node.get(name, {})
        if any(uid in tenants for uid in without):
            return _vacancy(layout, node, [tenant for uid, tenant in tenants.items() if uid not in without])
        node_class = layout.class_of[name]  # a new instance whenever the node, or what its GPUs are worth, changes
        if name not in self._vacancies or self._vacancies[name][0] is not node_class:
            self._vacancies[name] = (node_class, *_vacancy(layout, node, tenants.values()))
        return self._vacancies[name][1:]

    def _count(self, uid: str, tenant: _Tenant, sign: int) -> None:
        self.usual[tenant.ask] += sign
        if not self.usual[tenant.ask]:
            del self.usual[tenant.ask]
        if tenant.node:
            self._vacancies.pop(tenant.node, None)
            if sign > 0:
                self._on_node[tenant.node][uid] = tenant
            else:
                del self._on_node[tenant.node][uid]


_current = Occupancy("")
_in_use = threading.Lock()


@contextmanager
def occupancy_at(ledger: Ledger) -> Iterator[Occupancy]:
    """No older than the ledger row. In a transaction, call this before any workload is saved: that may be undone."""
    global _current
    with _in_use:
        if _current.epoch != ledger.epoch or not ledger.epoch:
            _current = Occupancy(ledger.epoch)
        _current.catch_up(ledger.revision)
        yield _current


def ask_of(size: int, shares: Sequence[Sequence[int]], cpu: int, memory: int) -> Ask:
    amounts = [cores * GPU // cards.CORES for cores, _ in shares] or [size]
    return Ask(tuple(part for amount in amounts for part in _by_card(amount)), cpu, memory)


def _vacancy(layout: Layout, node: Node, tenants: Collection[_Tenant]) -> tuple[cards.Free, Vacancy]:
    free = cards.free_cards(node.allocatable, (part for tenant in tenants for part in tenant.cards))
    if free:
        amounts = [card.cores * GPU // cards.CORES for card in free]
    else:  # the device plugin does not say which card a pod has, so they are taken to fill one after another
        capacity = layout.capacity(node.name).get(ANY, 0)
        amounts = _by_card(max(0, capacity - sum(sum(tenant.ask.cards) for tenant in tenants)))
        amounts += [0] * (len(_by_card(capacity)) - len(amounts))
    cpu = max(0, node.cpu - sum(tenant.ask.cpu for tenant in tenants))
    memory = max(0, node.memory - sum(tenant.ask.memory for tenant in tenants))
    return free, Vacancy(tuple(sorted(amounts)), cpu, memory)


def _by_card(amount: int) -> list[int]:
    whole, rest = divmod(amount, GPU)
    return [GPU] * min(whole, cards.MAX_CARDS) + ([rest] if rest else [])
