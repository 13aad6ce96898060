"""The nodes of a replay: where a job's pods may go, and what is free there."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from quotas.planner import gangs, refusals
from quotas.planner.amounts import ANY, Amounts, covers
from quotas.planner.demand import Requests
from quotas.planner.reclaim import Vector
from quotas.planner.refusals import Refusal, main_refusal
from quotas.planner.snapshot import NodeClass, Snapshot
from quotas.replay.engine.jobs import Pods


class Choice(NamedTuple):
    """What one pod costs on the nodes of one class that it may use."""

    demand: Amounts
    takes: Vector
    node_class: NodeClass
    nodes: Mapping[str, None]  # an ordered set, so that two runs agree


class Part(NamedTuple):
    copies: int
    choices: Sequence[Choice]


class Way(NamedTuple):
    """One of a job's options, usually one for each model."""

    total: Amounts
    parts: Sequence[Part]


class Seat(NamedTuple):
    node: str
    choice: Choice
    copies: int


Pricing = Callable[[Requests, NodeClass], Amounts | Refusal]


def ways_of(snapshot: Snapshot, job: Sequence[Pods], price: Pricing) -> list[Way] | Refusal:
    parts = []
    for pods in sorted(job, key=lambda pods: (pods.gpus, sum(units for _, units in pods.requests)), reverse=True):
        found = list(_choices(snapshot, pods, price))
        if not (choices := [choice for choice in found if isinstance(choice, Choice)]):
            return main_refusal([refusals.NO_RESOURCE, *(item for item in found if isinstance(item, Refusal))])
        parts.append(Part(pods.copies, choices))
    members = [[choice.demand for choice in part.choices] for part in parts for _ in range(part.copies)]
    ways = []
    for total in gangs.options(members):
        shares, first, narrowed = gangs.split(members, total), 0, []
        for copies, offered in parts:
            narrowed.append(Part(copies, [choice for choice in offered if covers(shares[first], choice.demand)]))
            first += copies
        ways.append(Way(total, narrowed))
    return ways


def _choices(snapshot: Snapshot, pods: Pods, price: Pricing) -> Iterator[Choice | Refusal]:
    allowed: dict[NodeClass, list[str]] = defaultdict(list)
    for names in snapshot.matching(json.loads(pods.terms)):
        allowed[snapshot.class_of[names[0]]] += names
    for node_class, names in allowed.items():
        requests = (
            _whole(pods.gpus, node_class) if pods.gpus else snapshot.policy_index.gpu_requests(dict(pods.requests))
        )
        demand = price(requests, node_class)
        if isinstance(demand, Refusal):
            yield demand
        elif demand and (not pods.model or pods.model.lower() in map(str.lower, demand)):
            takes = {name: units for name, units in pods.requests if name in snapshot.nodes[names[0]].allocatable}
            takes |= {"cpu": pods.cpu, "memory": pods.memory, ANY: demand[ANY]}
            yield Choice(demand, {name: n for name, n in takes.items() if n}, node_class, dict.fromkeys(names))


def _whole(gpus: int, node_class: NodeClass) -> Requests:
    sizes = [(offer.gpus_per_unit, name) for name, offer in node_class.offers.items() if offer.gpus_per_unit]
    return {name: math.ceil(gpus / size) for size, name in sorted(sizes)[-1:]}


class Nodes:
    def __init__(self, snapshot: Snapshot) -> None:
        self.free = {
            name: {**node.allocatable, "cpu": node.cpu, "memory": node.memory, ANY: amount}
            for name, node in snapshot.nodes.items()
            if (amount := snapshot.capacity(name).get(ANY))
        }
        self.total_free = sum(free[ANY] for free in self.free.values())
        self._spreads = snapshot.policy_index.policy.settings.placement != "pack"
        self._by_free: dict[NodeClass, dict[int, dict[str, None]]] = defaultdict(dict)
        for name, free in self.free.items():
            self._by_free[snapshot.class_of[name]].setdefault(free[ANY], {})[name] = None

    def occupy(self, seats: Iterable[Seat], sign: int = 1) -> None:
        """A seat that is promised while its borrower still runs takes the node below zero."""
        for node, choice, copies in seats:
            free, levels = self.free[node], self._by_free[choice.node_class]
            before = free[ANY]
            del levels[before][node]
            if not levels[before]:
                del levels[before]
            for resource, units in choice.takes.items():
                free[resource] = free.get(resource, 0) - sign * copies * units
            levels.setdefault(free[ANY], {})[node] = None
            self.total_free += max(0, free[ANY]) - max(0, before)

    def are_overfull(self, seats: Iterable[Seat]) -> bool:
        return any(self.free[node][resource] < 0 for node, choice, _ in seats for resource in choice.takes)

    def find(self, way: Way, closed: Container[str] = ()) -> list[Seat] | None:
        """Seats for all the pods, or for none."""
        if way.total[ANY] > self.total_free:
            return None
        seats: list[Seat] = []
        taken: dict[tuple[str, str], int] = {}
        for left, choices in way.parts:
            for node, choice in self._best_first(choices):
                free, takes = self.free[node], choice.takes.items()
                copies = min(left, *[(free.get(name, 0) - taken.get((node, name), 0)) // n for name, n in takes])
                if copies > 0 and node not in closed:
                    seats.append(Seat(node, choice, copies))
                    for name, units in takes if len(way.parts) > 1 else ():
                        taken[node, name] = taken.get((node, name), 0) + copies * units
                    if not (left := left - copies):
                        break
            if left:
                return None
        return seats

    def _best_first(self, choices: Sequence[Choice]) -> Iterator[tuple[str, Choice]]:
        levels = [
            (level, index)
            for index, choice in enumerate(choices)
            for level in self._by_free[choice.node_class]
            if level >= choice.demand[ANY]
        ]
        for level, index in sorted(levels, reverse=self._spreads):
            choice = choices[index]
            for node in self._by_free[choice.node_class][level]:
                if node in choice.nodes:
                    yield node, choice
