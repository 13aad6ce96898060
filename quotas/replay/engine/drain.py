"""Keeping nodes from a team's small jobs, for a large one of its own that has waited long."""

from collections import Counter

from quotas.planner import reserved_nodes
from quotas.planner.amounts import ANY, GPU
from quotas.replay.engine.state import Cluster, Drain, Kind, Task, TeamState


def closed_to(cluster: Cluster, task: Task, now: float) -> frozenset[str]:
    """The nodes are chosen only once another job wants one, and afresh after each starvation time."""
    team, starved_before = task.kind.team, now - cluster.starvation
    if not team.drain or team.drain.chosen_at <= starved_before:
        starved = (kind for kind in team.kinds if kind.tasks[0].queued <= starved_before and kind.largest_pod > GPU)
        first = None if team.observes else next(starved, None)
        nodes = _choose(cluster, team, first) if first and first.tasks[0] is not task else None
        team.drain = Drain(first.tasks[0], frozenset(nodes), now) if first and nodes else None
    return team.drain.nodes if team.drain and team.drain.task is not task else frozenset()


def _choose(cluster: Cluster, team: TeamState, kind: Kind) -> list[str]:
    if any(map(cluster.nodes.find, kind.ways)):
        return []
    own: Counter[str] = Counter()
    for task in team.running:
        for node, choice, copies in task.seats:
            own[node] += copies * choice.demand[ANY]
    free = cluster.nodes.free
    lacking = {
        node: max(0, choice.demand[ANY] - free[node][ANY])
        for way in kind.ways
        for choice in way.parts[0].choices
        for node in choice.nodes
        if node in free
    }
    return reserved_nodes.soonest_free(lacking, sum(part.copies for part in kind.ways[0].parts), own)
