"""Which borrowers must go, so that pods within their team's guarantee fit on a node and in every quota."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from typing import NamedTuple

from quotas.planner import cards
from quotas.planner.admission import check_quota
from quotas.planner.amounts import ANY, Amounts, covers
from quotas.planner.demand import Share
from quotas.planner.guarantees import Standing
from quotas.planner.limits import ceilings
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.usage import Row, Usage, count

ENOUGH_NODES = 50  # searched for a cheaper choice, the most promising first, once there is one

Vector = Mapping[str, int]
"""Units of each resource of a node: extended ones, `cpu`, `memory`, and under `any` the amount of GPU."""


@dataclass(frozen=True, slots=True)
class Tenant:
    """A bound GPU pod that is not leaving."""

    uid: str
    team: str
    node: str
    amounts: Amounts
    takes: Vector
    priority: int
    started_at: datetime
    evictable: bool = True
    gang: str = ""
    cards: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class Need:
    """A pod that waits."""

    uid: str
    takes: Vector  # without `any`, which depends on the node
    choices: Sequence[tuple[Amounts, Sequence[str]]]  # what it would cost, and on which nodes that allow it
    secured: Amounts = field(default_factory=dict)  # quota that is held or reserved for it already
    shares: Sequence[Share] = ()


class Place(NamedTuple):
    need: Need
    node: str
    demand: Amounts


@dataclass(frozen=True)
class Plan:
    team: str
    places: list[Place]
    victims: list[Tenant]


@dataclass(eq=False)
class _Unit:
    """What is evicted together: one pod, or a gang."""

    tenants: list[Tenant]

    @cached_property
    def amounts(self) -> Amounts:
        if len(self.tenants) == 1:
            return self.tenants[0].amounts
        return dict(sum((Counter(tenant.amounts) for tenant in self.tenants), Counter()))

    @cached_property
    def facts(self) -> tuple[int, int, float]:
        """Its priority, its size, and a number that grows with its age."""
        started_at = min(tenant.started_at for tenant in self.tenants)
        return max(tenant.priority for tenant in self.tenants), self.amounts.get(ANY, 0), -started_at.timestamp()

    @property
    def team(self) -> str:
        return self.tenants[0].team


Cost = tuple[int, int, int, int, float]
"""Distance in the team tree, priority, GPUs, pods and age. The earlier weighs more."""

_FREE: Cost = (-1, 0, 0, 0, 0)


def _distance(policy_index: PolicyIndex, team: str, other: str) -> int:
    """How far up from the team the two meet."""
    return sum(name not in policy_index.chain(other) for name in policy_index.chain(team))


class Scene:
    """The cluster as it will be once the pods that are leaving have left.

    `usage` has no room in it that is merely kept for starved pods. `capacity` is each node's, with nothing on it.
    """

    def __init__(
        self, policy_index: PolicyIndex, usage: Usage, capacity: Mapping[str, Vector], tenants: Iterable[Tenant]
    ) -> None:
        self.budgets_of: dict[str, Sequence[str]] = {}  # the disruption budgets that cover each pod
        self.disruptions: Counter[str] = Counter()  # how many each of them allows
        self._policy_index, self._usage, self._capacity = policy_index, usage.copy(), capacity
        self._free = {node: dict(vector) for node, vector in capacity.items()}
        self._running = Standing(policy_index)
        self._coming: dict[str, Counter[str]] = defaultdict(Counter)
        self._cards: dict[str, dict[str, Sequence[Sequence[int]]]] = defaultdict(dict)
        self._distance = cache(partial(_distance, policy_index))
        self._gone: set[_Unit] = set()
        groups: dict[object, list[Tenant]] = defaultdict(list)
        for tenant in tenants:
            groups[(tenant.team, tenant.gang) if tenant.gang else tenant.uid].append(tenant)
            self._seat(tenant, 1)
        self._units = [_Unit(group) for group in groups.values() if all(tenant.evictable for tenant in group)]
        self._unit_of = {tenant.uid: unit for unit in self._units for tenant in unit.tenants}
        self._units_on: dict[str, list[_Unit]] = defaultdict(list)
        for unit in self._units:
            for node in {tenant.node for tenant in unit.tenants}:
                self._units_on[node].append(unit)

    def occupy(self, node: str, takes: Vector, sign: int = 1) -> None:
        """For what is on a node, or promised a place there, and is no tenant."""
        free = self._free.get(node, {})
        for resource in takes.keys() & free.keys():
            free[resource] -= sign * takes[resource]

    def expect(self, team: str, amounts: Amounts, sign: int = 1) -> None:
        """A pod that is about to start uses up guarantee too."""
        self._coming[team].update({model: sign * amount for model, amount in amounts.items()})

    def plan(self, team: str, needs: Sequence[Need]) -> Plan | None:
        """For all of these pods or none. There may be no victim in it. The scene is left as it was."""
        plan = Plan(team, [], [])
        for need in sorted(needs, key=lambda need: -sum(need.takes.values())):
            if not (found := self._cheapest(team, need)):
                break
            place, units = found
            step = Plan(team, [place], [tenant for unit in units for tenant in unit.tenants])
            self.apply(step)
            plan = Plan(team, plan.places + step.places, plan.victims + step.victims)
        self.apply(plan, -1)
        return plan if len(plan.places) == len(needs) else None

    def apply(self, plan: Plan, sign: int = 1) -> None:
        for unit in {self._unit_of[victim.uid] for victim in plan.victims}:
            self._remove(unit, sign)
        for need, node, demand in plan.places:
            if need.shares and sign > 0:
                self._cards[node][need.uid] = cards.fit(self._free_cards(node), need.shares) or ()
            elif need.shares:
                del self._cards[node][need.uid]
            self.occupy(node, {**need.takes, ANY: demand[ANY]}, sign)
            self.expect(plan.team, demand, sign)
            count(self._usage.reserved, self._policy_index.chain(plan.team), {} if need.secured else demand, sign)

    def _cheapest(self, team: str, need: Need) -> tuple[Place, list[_Unit]] | None:
        found = []
        for demand, nodes in need.choices:
            if not self._may_reclaim(team, need, demand) or not (
                cleared := self._clear_a_node(team, need, demand, nodes)
            ):
                continue
            place = Place(need, cleared[0], demand)
            if (units := self._clear_quota(team, place, cleared[1])) is not None:
                found.append((self._cost(team, units), place, units))
        return min(found, key=lambda choice: choice[0])[1:] if found else None

    def _may_reclaim(self, team: str, need: Need, demand: Amounts) -> bool:
        refusal = check_quota(self._policy_index, Usage(), team, demand, {}, {})
        if refusal or (need.secured and not covers(need.secured, demand)):
            return False
        return self._running.is_within(team, dict(self._coming[team] + Counter(demand)))

    def _clear_a_node(
        self, team: str, need: Need, demand: Amounts, nodes: Sequence[str]
    ) -> tuple[str, list[_Unit]] | None:
        lends = cache(lambda owner: owner != team and self._running.borrowed(owner) > 0)
        hopes = []
        roomy = [node for node in nodes if self._free[node][ANY] >= demand[ANY] and self._fits(need, demand, node)]
        if roomy:
            return min(roomy, key=lambda node: self._free[node][ANY]), []
        for node in nodes:
            units = [unit for unit in self._units_on.get(node, ()) if lends(unit.team) and unit not in self._gone]
            missing, sizes = demand[ANY] - self._free[node][ANY], [unit.facts[1] for unit in units]
            if units and sum(sizes) >= missing:
                nearest = min((self._distance(team, unit.team), unit.facts[0]) for unit in units)
                fewest = max(1, -(-missing // max(*sizes, 1)))
                least = (*nearest, max(missing, min(sizes)), fewest, min(unit.facts[2] for unit in units))
                hopes.append((least, node, missing, units))
        best: tuple[Cost, str, list[_Unit]] | None = None
        for tried, (least, node, missing, units) in enumerate(sorted(hopes, key=lambda hope: hope[:2])):
            if best and (least >= best[0] or tried >= ENOUGH_NODES):
                break
            taken = self._fewest(team, units, missing, partial(self._fits, need, demand, node))
            if taken is not None and (not best or self._cost(team, taken) < best[0]):
                best = (self._cost(team, taken), node, taken)
        return best and best[1:]

    def _clear_quota(self, team: str, place: Place, taken: list[_Unit]) -> list[_Unit] | None:
        """The victims on the node, and those that an ancestor's quota needs besides."""
        need, node, demand = place
        if need.secured or not self._short(team, demand):
            return taken
        for unit in taken:
            self._remove(unit)
        short = self._short(team, demand)
        units = [
            unit for unit in self._units if unit not in self._gone and unit.team != team and self._eases(unit, short)
        ]
        more = self._fewest(team, units, max(short.values(), default=0), lambda: not self._short(team, demand))
        for unit in more or ():
            self._remove(unit)
        taken = taken + (more or [])
        if more:
            taken = self._without_needless(
                taken, lambda: self._fits(need, demand, node) and not self._short(team, demand)
            )
        for unit in taken:
            self._remove(unit, -1)
        return None if more is None else taken

    def _fewest(self, team: str, units: list[_Unit], missing: int, done: Callable[[], bool]) -> list[_Unit] | None:
        """The cheapest of three greedy choices: the youngest first, the best fitting first, and the largest first."""
        orders: list[Callable[[int], int]] = [lambda _: 0, lambda size: abs(size - missing), lambda size: -size]
        found = []
        for by_size in orders:
            ranks = {u: (self._distance(team, u.team), u.facts[0], by_size(u.facts[1]), u.facts[2]) for u in units}
            taken: list[_Unit] = []
            for unit in sorted(units, key=ranks.__getitem__):
                if done():
                    break
                if self._may_take(team, unit):
                    self._remove(unit)
                    taken.append(unit)
            if done():
                taken = self._without_needless(taken, done)
                found.append(taken)
            for unit in taken:
                self._remove(unit, -1)
        return min(found, key=partial(self._cost, team), default=None)

    def _without_needless(self, taken: list[_Unit], done: Callable[[], bool]) -> list[_Unit]:
        needed = []
        for unit in reversed(taken):
            self._remove(unit, -1)
            if not done():
                self._remove(unit)
                needed.append(unit)
        return needed[::-1]

    def _may_take(self, team: str, unit: _Unit) -> bool:
        disrupted = Counter(budget for tenant in unit.tenants for budget in self.budgets_of.get(tenant.uid, ()))
        return disrupted <= +self.disruptions and self._running.can_spare(unit.team, unit.amounts, team)

    def _fits(self, need: Need, demand: Amounts, node: str) -> bool:
        free = self._free[node]
        if free[ANY] < demand[ANY] or any(free.get(name, units) < units for name, units in need.takes.items() if units):
            return False
        return not need.shares or bool(cards.fit(self._free_cards(node), need.shares))

    def _short(self, team: str, demand: Amounts) -> dict[Row, int]:
        rows = ceilings(self._policy_index, self._usage, team, demand)
        return {(row.team, row.model): row.short for row in rows if row.short}

    def _eases(self, unit: _Unit, short: Iterable[Row]) -> bool:
        return any(name in self._policy_index.chain(unit.team) and model in unit.amounts for name, model in short)

    def _cost(self, team: str, units: Sequence[_Unit]) -> Cost:
        if not units:
            return _FREE
        priorities, sizes, ages = zip(*(unit.facts for unit in units), strict=True)
        distance = max(self._distance(team, unit.team) for unit in units)
        return distance, max(priorities), sum(sizes), sum(len(unit.tenants) for unit in units), max(ages)

    def _free_cards(self, node: str) -> cards.Free:
        taken = (part for parts in self._cards[node].values() for part in parts)
        return cards.free_cards(dict(self._capacity[node]), taken)

    def _remove(self, unit: _Unit, sign: int = 1) -> None:
        (self._gone.add if sign > 0 else self._gone.remove)(unit)
        count(self._usage.used, self._policy_index.chain(unit.team), unit.amounts, -sign)
        for tenant in unit.tenants:
            self._seat(tenant, -sign)
            self.disruptions.update(dict.fromkeys(self.budgets_of.get(tenant.uid, ()), -sign))

    def _seat(self, tenant: Tenant, sign: int) -> None:
        self.occupy(tenant.node, tenant.takes, sign)
        self._running.add(tenant.team, tenant.amounts, sign)
        if tenant.cards:
            self._cards[tenant.node][tenant.uid] = tenant.cards if sign > 0 else ()
