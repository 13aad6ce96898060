"""What to keep for a job that has waited too long: quota as it frees up, and the nodes that will be free soonest."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from quotas.planner.amounts import ANY, Amounts
from quotas.planner.cluster import Cluster
from quotas.planner.jobs import Run, Slot
from quotas.planner.limits import ceilings
from quotas.planner.topology import Search
from quotas.planner.ways import Choice, Part, Way

LIKELY = 0.5  # the quantile of like jobs' run times by which nodes are chosen
EARLY = 0.1  # and the one by which the room may be needed


class Opening(NamedTuple):
    """Room for one more pod on a node, once some of the runs there have ended."""

    likely_at: float
    awaited: int  # GPUs
    node: str
    serial: int
    choice: Choice
    runs: list[Run]


class Kept(NamedTuple):
    likely_at: float
    awaited: int
    slots: list[Slot]
    needed_at: float


def quota_towards(cluster: Cluster, team: str, demands: Iterable[Amounts]) -> Amounts:
    """Only what the tightest quota has free is kept, so a full team does not idle its parent's GPUs."""
    best: tuple[int, int, Amounts] | None = None
    for demand in demands:
        rows = ceilings(cluster.policy_index, cluster.usage, team, demand)
        free = min((row.free for row in rows if row.short), default=0)
        if free and (not best or free - demand[ANY] > best[0]):
            best = free - demand[ANY], free, demand
    return {model: min(amount, best[1]) for model, amount in best[2].items()} if best else {}


def soonest(cluster: Cluster, search: Search, way: Way, now: float, takes_back: Callable[[Run], bool]) -> Kept | None:
    """`takes_back` tells the runs that the job could evict, which need not be waited for."""
    ends: dict[Run, float] = {}

    def end_of(run: Run) -> float:
        if run not in ends:
            known = now if run in cluster.leaving or takes_back(run) else cluster.run_times.end_of(run, now, LIKELY)
            ends[run] = known or 2 * now - run.started + 1  # with no history, a job is taken to be half done
        return ends[run]

    found = (_in_domain(cluster, inside, way, now, end_of) for inside in search.in_each_domain())
    return min(filter(None, found), key=lambda kept: kept[:2], default=None)


def _in_domain(cluster: Cluster, search: Search, way: Way, now: float, end_of: Callable[[Run], float]) -> Kept | None:
    slots: list[Slot] = []
    chosen: list[Opening] = []
    for part in way.parts:
        used, taken = search.used_values(slots), list[Opening]()
        for opening in sorted(_openings(cluster, search, part, now, end_of), key=lambda opening: opening[:4]):
            if search.allowed(opening.node, 1, used):
                taken.append(opening)
                if len(taken) == part.copies:
                    break
        more = [Slot(it.node, 1, it.choice.takes, it.choice.demand, part.position) for it in taken]
        cluster.room.occupy(more)
        slots, chosen = slots + more, chosen + taken
    cluster.room.occupy(slots, -1)
    if len(slots) < search.spec.size:
        return None
    awaited = {run for opening in chosen for run in opening.runs if end_of(run) > now}
    needed_at = max((cluster.run_times.end_of(run, now, EARLY) or now for run in awaited), default=now)
    return Kept(max(it.likely_at for it in chosen), sum(it.awaited for it in chosen), slots, needed_at)


def _openings(
    cluster: Cluster, search: Search, part: Part, now: float, end_of: Callable[[Run], float]
) -> Iterator[Opening]:
    room = cluster.room
    for choice in part.choices:
        for node in choice.nodes if search.among is None else search.among:
            if not search.may_use(node, choice):
                continue
            here, given = cluster.on_node.get(node, {}), 0
            free, at, runs, gone = room.free[node][ANY], now, list[Run](), list[Slot]()
            start = free
            for run in (None, *sorted(here, key=end_of)):
                if run:
                    at, runs = end_of(run), [*runs, run]
                    gone += here[run]
                    free += sum(slot.copies * slot.demand.get(ANY, 0) for slot in here[run])
                if free >= (given + 1) * choice.demand[ANY]:
                    for given in range(given + 1, min(room.holds(node, choice, gone), part.copies) + 1):  # noqa: B020
                        yield Opening(at, free - start, node, given, choice, runs)
                    if given == part.copies:
                        break
