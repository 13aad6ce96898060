"""How pods of one shape would fare now, model by model. The figures behind "why does it wait" and "would this fit"."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from quotas.planner.admission import check_quota, team_demand_on
from quotas.planner.amounts import ANY, GPU, Amounts, by_model, show
from quotas.planner.demand import Requests
from quotas.planner.limits import Ceiling, ceilings
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.refusals import Code, Refusal
from quotas.planner.snapshot import NodeClass
from quotas.planner.usage import Usage


class NodeState(NamedTuple):
    """Pairs of a model and an amount."""

    capacity: tuple[tuple[str, int], ...]
    free: tuple[tuple[str, int], ...]


NodeStates = Counter[NodeState]
"""How many nodes are in each state."""


@dataclass(frozen=True)
class NodeRoom:
    """GPUs only. The scheduler also weighs CPU, memory and more."""

    nodes: int = 0
    pods: int = 0  # how many such pods the free GPUs hold
    most_free: int = 0
    largest: int = 0

    def __add__(self, other: "NodeRoom") -> "NodeRoom":
        most_free, largest = max(self.most_free, other.most_free), max(self.largest, other.largest)
        return NodeRoom(self.nodes + other.nodes, self.pods + other.pods, most_free, largest)


@dataclass(frozen=True)
class Option:
    """The pod on the nodes of one model."""

    demand: Amounts
    refusal: Refusal | None
    ceilings: list[Ceiling]
    room: NodeRoom

    @property
    def model(self) -> str:
        return "+".join(by_model(self.demand))

    @property
    def needed(self) -> int:
        return self.demand[ANY]

    @property
    def possible(self) -> bool:
        """Could waiting alone get it there?"""
        return not (self.refusal and self.refusal.code.permanent) and not 0 < self.room.largest < self.needed

    @property
    def advice(self) -> str:
        """What would let the pod start on this model."""
        barred = self.refusal and self.refusal.code in (Code.POOL, Code.NO_QUOTA, Code.FORBIDDEN)  # at any size
        if 0 < self.room.largest < self.needed and not barred:
            return f"Ask for fewer GPUs per pod: the largest {self.model} node has {show(self.room.largest)}."
        steps = [self._quota_advice(self.refusal)] if self.refusal else []
        if not self.room.pods and not (self.refusal and self.refusal.code.permanent):
            steps.append(
                f"One {self.model} node must have {_gpus(self.needed)} free; the most that any has is "
                f"{show(self.room.most_free)}."
                if self.room.nodes
                else f"Each {self.model} node is down, is cordoned, or has a taint that the pod does not tolerate."
            )
        return " ".join(steps) or f"There is enough quota, and there are enough free {self.model} GPUs."

    def _quota_advice(self, refusal: Refusal) -> str:
        if refusal.code == Code.POOL:
            return f"An administrator must open the pool to this team ({refusal.text})."
        if refusal.code == Code.NO_QUOTA:
            return f"{refusal.team} needs a quota for {refusal.model}."
        if refusal.code == Code.BUDGET:
            return "It must wait for the budget's next period, unless an administrator raises the budget."
        if refusal.code in (Code.GUARANTEE_FULL, Code.NO_GUARANTEE):
            return (
                "Its priority class or the kind of its owner protects it from eviction, so it must fit within the "
                "team's guarantee. A pod that is not protected may borrow beyond that."
            )
        rows = [row for row in self.ceilings if row.short]
        quotas = (f"{row.team}'s {'any-model' if row.model == ANY else row.model} quota" for row in rows)
        short = " and ".join(f"{_gpus(row.short)} short in {quota}" for row, quota in zip(rows, quotas, strict=True))
        limits = " and ".join(show(row.limit + row.short) for row in rows)
        either = "The" if refusal.code.permanent else "Other pods must end, or the"
        return f"It is {short}. {either} limit{'s' if len(rows) > 1 else ''} must rise to {limits}."


def _gpus(amount: int) -> str:
    return f"{show(amount)} GPU{'' if amount == GPU else 's'}"


def room_on(nodes: NodeStates, demand: Amounts) -> NodeRoom:
    wanted, room = by_model(demand), NodeRoom()
    for node, count in nodes.items():
        capacity, free = ({model: dict(pairs).get(model, 0) for model in wanted} for pairs in node)
        pods = min(free[model] // amount for model, amount in wanted.items())
        room += NodeRoom(count, count * pods, sum(free.values()), sum(capacity.values()))
    return room


def option_on(
    policy_index: PolicyIndex,
    usage: Usage,
    team: str,
    requests: Requests,
    node_class: NodeClass,
    nodes: NodeStates,
    reserved: Amounts,
    protected: bool,
) -> Option | None:
    """`reserved` is the pod's own reservation. None where the nodes lack what it asks for."""
    demand = node_class.demand(requests)
    if not demand:
        return None
    room, allowed = room_on(nodes, demand), team_demand_on(policy_index, team, requests, node_class)
    if policy_index.observes(team):  # nothing is refused, so only the nodes count
        return Option(demand, None, [], room)
    if isinstance(allowed, Refusal):
        return Option(demand, allowed, [], room)
    rows = list(ceilings(policy_index, usage, team, demand, reserved=reserved))
    return Option(demand, check_quota(policy_index, usage, team, demand, {}, reserved, protected), rows, room)


def best_first(options: Iterable[Option]) -> list[Option]:
    """Options that differ only in their nodes become one."""
    merged: dict[str, Option] = {}
    for option in options:
        key = repr((option.demand, option.refusal))
        merged[key] = replace(option, room=option.room + merged[key].room) if key in merged else option
    return sorted(merged.values(), key=_distance)


def _distance(option: Option) -> tuple[object, ...]:
    refusal = list(Code).index(option.refusal.code) if option.refusal else -1
    short = max((row.short for row in option.ceilings), default=0)
    return not option.possible, refusal, not option.room.pods, short, option.model


def pods_that_start(options: Iterable[Option], wanted: int) -> int:
    """How many such pods could start now. Options share rows such as `any`, so each takes from what is left."""
    left: dict[tuple[str, str], int] = {}
    started = 0
    for option in (option for option in options if not option.refusal):
        rows = {(row.team, row.model): row for row in option.ceilings}
        by_quota = (left.setdefault(key, row.free) // row.needed for key, row in rows.items())
        pods = min([wanted - started, option.room.pods, *by_quota])
        for key, row in rows.items():
            left[key] -= pods * row.needed
        started += pods
    return started
