"""Whom to evict so that all of a job fits, on the nodes and in every quota, with the least work lost."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from quotas.planner.amounts import ANY, Amounts
from quotas.planner.cluster import Cluster
from quotas.planner.jobs import Job, Run, Slot, total_of
from quotas.planner.limits import ceilings
from quotas.planner.topology import Search
from quotas.planner.usage import Row, count
from quotas.planner.ways import Choice, Part, Way

Cost = tuple[int, int, float]
"""Distance in the team tree, priority and work lost. The earlier weighs more."""

_NOTHING: Cost = (-1, 0, 0)


class Clearance(NamedTuple):
    cost: Cost
    slots: list[Slot]
    victims: list[Run]
    awaited: list[Run]  # those that are leaving anyway, and whose room or quota it counts on


def may_go(cluster: Cluster, run: Run, now: float) -> bool:
    """As far as the run itself goes."""
    is_ripe = run.started + cluster.settings.min_run_seconds <= now
    return run.evictable and run.bound and is_ripe and run not in cluster.leaving


def borrowers(cluster: Cluster, team: str, now: float, *, observed_too: bool = False) -> Iterator[Run]:
    """The runs that the team might take GPUs back from."""
    for other in cluster.teams.values():
        if other.runs and other.name != team and (observed_too or not other.observes):
            if spare := cluster.running.borrowed(other.name):
                yield from (run for run in other.runs if run.size <= spare and may_go(cluster, run, now))


def is_borrowed(cluster: Cluster, team: str, run: Run) -> bool:
    """Wholly, as seen from that team."""
    return cluster.running.can_spare(run.team, run.amounts, team)


@contextmanager
def without(cluster: Cluster, runs: Collection[Run]) -> Iterator[None]:
    """The room and the quotas as if these had ended."""
    _lift(cluster, runs, 1)
    try:
        yield
    finally:
        _lift(cluster, runs, -1)


def lacking_quota(cluster: Cluster, job: Job, demand: Amounts) -> dict[Row, int]:
    rows = ceilings(cluster.policy_index, cluster.usage, job.spec.team, demand, dict(job.spec.held))
    return {(row.team, row.model): row.short for row in rows if row.short}


class Clearing:
    """One search. `is_spare` says whether a team can do without a run, given those that are already chosen."""

    def __init__(
        self, cluster: Cluster, job: Job, now: float, candidates: Iterable[Run], is_spare: Callable[[Run], bool]
    ) -> None:
        self._cluster, self._job, self._is_spare = cluster, job, is_spare
        chain, distances = cluster.policy_index.chain, dict[str, int]()
        self._costs: dict[Run, Cost] = {}
        self._on_node: dict[str, list[Run]] = defaultdict(list)
        for run in candidates:
            if (distance := distances.get(run.team)) is None:
                distance = distances[run.team] = sum(name not in chain(run.team) for name in chain(job.spec.team))
            self._costs[run] = distance, -run.place[0], run.work_done(now)
            for slot in run.slots:
                if not (here := self._on_node[slot.node]) or here[-1] is not run:
                    here.append(run)
        self._chosen: dict[Run, None] = {}

    def cheapest(self, search: Search, ways: Iterable[Way]) -> Clearance | None:
        """There may be no victim in it. The cluster is left as it was."""
        cluster, leaving = self._cluster, list(self._cluster.leaving)
        with without(cluster, leaving):
            most = cluster.room.total_free + sum(run.size for run in self._costs)
            hopes = [(inside, way) for way in ways if way.total[ANY] <= most for inside in search.in_each_domain()]
            best = min(filter(None, (self._clear(*hope) for hope in hopes)), key=lambda it: it.cost, default=None)
        if not best:
            return None
        with without(cluster, best.victims):
            short = lacking_quota(cluster, self._job, total_of(best.slots))
        nodes = {slot.node for slot in best.slots}
        return best._replace(
            awaited=[run for run in leaving if self._eases(run, short) or any(s.node in nodes for s in run.slots)]
        )

    def _clear(self, search: Search, way: Way) -> Clearance | None:
        slots: list[Slot] = []
        found = all(self._clear_nodes(search, part, slots) for part in way.parts) and self._clear_quota(total_of(slots))
        if found:
            self._spare_needless(slots)
        victims = list(self._chosen)
        for run in victims:
            self._choose(run, -1)
        self._cluster.room.occupy(slots, -1)
        return Clearance(self._cost(victims), slots, victims, []) if found else None

    def _clear_nodes(self, search: Search, part: Part, slots: list[Slot]) -> bool:
        """The cheapest node each time. One is looked at closely only when nothing else can be cheaper."""
        left, barred = part.copies, set[Run]()
        heap: list[tuple[Cost, str, int]] | None = None
        while True:
            more = search.some(part, left, slots)
            self._cluster.room.occupy(more)
            slots += more
            if not (left := left - sum(slot.copies for slot in more)):
                return True
            if heap is None:
                heap = sorted(self._hopes(search, part))
            used = search.used_values(slots)
            while heap:
                _, node, index = heapq.heappop(heap)
                choice = part.choices[index]
                if not (victims := self._fewest(node, choice, left * choice.demand[ANY], barred)):
                    continue
                cost = self._cost(victims, node, left * choice.demand[ANY])
                is_cheapest = not heap or cost <= heap[0][0]
                if is_cheapest and not search.allowed(node, 1, set(used)):
                    continue
                heapq.heappush(heap, (cost, node, index))
                if is_cheapest and self._choose_all(victims, barred):
                    break
            else:
                return False

    def _hopes(self, search: Search, part: Part) -> Iterator[tuple[Cost, str, int]]:
        """Each node that evictions might open, with the least that it could cost."""
        free, costs = self._cluster.room.free, self._costs
        for index, choice in enumerate(part.choices):
            size = choice.demand[ANY]
            for node in self._on_node if search.among is None else self._on_node.keys() & search.among:
                runs = self._on_node[node]
                if search.may_use(node, choice) and free[node][ANY] + sum(run.size for run in runs) >= size:
                    distance, priority, _ = min(map(costs.__getitem__, runs))
                    yield (distance, priority, min(costs[run][2] / len(run.slots) for run in runs)), node, index

    def _fewest(self, node: str, choice: Choice, wanted: int, barred: Collection[Run]) -> list[Run]:
        """For one more pod there: one victim that is enough, or those that lose least for each GPU."""
        here, room = self._cluster.on_node[node], self._cluster.room
        runs = [run for run in self._on_node[node] if run not in self._chosen and run not in barred]

        def is_enough(victims: Iterable[Run]) -> bool:
            return bool(room.holds(node, choice, [slot for run in victims for slot in here[run]]))

        if not runs or not is_enough(runs):
            return []
        if len(runs) == 1:
            return runs
        costs, taken = {run: self._cost([run], node, wanted) for run in runs}, []
        for run in sorted(runs, key=lambda run: (*costs[run][:2], costs[run][2] / (_size_on(here[run]) or 1))):
            taken.append(run)
            if is_enough(taken):
                break
        for run in sorted(taken, key=costs.__getitem__, reverse=True) if len(taken) > 1 else ():
            if is_enough(rest := [other for other in taken if other is not run]):
                taken = rest
        cost = self._cost(taken, node, wanted)
        cheaper = sorted((run for run in runs if costs[run] < cost), key=costs.__getitem__)
        return next(([run] for run in cheaper if is_enough([run])), taken)

    def _clear_quota(self, demand: Amounts) -> bool:
        """The victims that an ancestor's quota needs besides."""
        if not (short := lacking_quota(self._cluster, self._job, demand)):
            return True
        missing = max(short.values())

        def for_each_gpu(run: Run) -> Cost:
            distance, priority, work = self._costs[run]
            return distance, priority, work / (min(run.size, missing) or 1)

        for run in sorted((run for run in self._costs if run not in self._chosen), key=for_each_gpu):
            if self._eases(run, short) and self._is_spare(run):
                self._choose(run, 1)
                if not (short := lacking_quota(self._cluster, self._job, demand)):
                    return True
        return False

    def _spare_needless(self, slots: Sequence[Slot]) -> None:
        """A later victim, such as a gang, may have made the room for which an earlier one was chosen."""
        room, demand, ours = self._cluster.room, total_of(slots), {slot.node: slot for slot in slots}
        for run in sorted(self._chosen, key=self._costs.__getitem__, reverse=True) if len(self._chosen) > 1 else ():
            self._choose(run, -1)
            shared = [ours[slot.node] for slot in run.slots if slot.node in ours]
            is_in_the_way = any(slot.cards or room.lacks(slot.node, slot.takes, 0) for slot in shared)
            if is_in_the_way or lacking_quota(self._cluster, self._job, demand):
                self._choose(run, 1)

    def _choose_all(self, victims: Sequence[Run], barred: set[Run]) -> bool:
        for position, run in enumerate(victims):
            if not self._is_spare(run):
                barred.add(run)
                for earlier in victims[:position]:
                    self._choose(earlier, -1)
                return False
            self._choose(run, 1)
        return True

    def _choose(self, run: Run, sign: int) -> None:
        if sign > 0:
            self._chosen[run] = None
        else:
            del self._chosen[run]
        _lift(self._cluster, [run], sign)
        self._cluster.running.add(run.team, run.amounts, -sign)

    def _eases(self, run: Run, short: Iterable[Row]) -> bool:
        return any(name in self._cluster.teams[run.team].chain and model in run.amounts for name, model in short)

    def _cost(self, victims: Sequence[Run], node: str = "", wanted: int = 0) -> Cost:
        """On one node, a gang costs only its part, as far as the rest of its room is `wanted` too."""
        distance, priority, work = _NOTHING
        for run in victims:
            its = self._costs[run]
            distance, priority = max(distance, its[0]), its[1] if distance < 0 else max(priority, its[1])
            is_spread = node and len(run.slots) > 1
            share = _size_on(self._cluster.on_node[node][run]) / min(run.size, wanted) if is_spread else 1
            work += its[2] * min(1, share)
        return distance, priority, work


def _size_on(slots: Iterable[Slot]) -> int:
    return sum(slot.copies * slot.demand.get(ANY, 0) for slot in slots)


def _lift(cluster: Cluster, runs: Iterable[Run], sign: int) -> None:
    for run in runs:
        cluster.room.occupy(run.slots, -sign)
        count(cluster.usage.used, cluster.teams[run.team].chain, run.amounts, -sign)
