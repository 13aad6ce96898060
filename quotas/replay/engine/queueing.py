"""Who starts next in a replay. The queue gives out quota, and the scheduler gives out nodes by priority and age."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from quotas.planner import queueing
from quotas.planner.amounts import ANY, Amounts, covers
from quotas.planner.queueing import Purpose, Queue, Waiter
from quotas.replay.engine.drain import closed_to
from quotas.replay.engine.jobs import moment
from quotas.replay.engine.nodes import Seat, Way
from quotas.replay.engine.state import Cluster, Kind, Task, TeamState, Tree


class Contender(NamedTuple):
    kind: Kind
    options: list[Amounts]  # without those that have quota and no nodes, since such a turn would be passed over
    open_ways: list[Way]  # with both


class Turn(NamedTuple):
    place: tuple[int, float, int]
    task: Task
    ways: list[Way]
    unrivalled: bool = False  # nobody competes for its quota, so the next of its kind need not ask the queue


def starters(cluster: Cluster, now: float) -> Iterator[tuple[Task, list[Seat]]]:
    """Each must be started before the next is asked for."""
    while cluster.to_serve:
        trees, cluster.to_serve = cluster.to_serve, {}
        turns = sorted(turn for tree in trees for turn in _turns(cluster, tree, now))
        while turns:
            _, task, ways, unrivalled = heapq.heappop(turns)
            kind, tree = task.kind, task.kind.team.tree
            if seats := seats_for(cluster, task, ways, now):
                yield task, seats
                if unrivalled and kind.tasks and (open_ways := cluster.ways_with_quota(kind)):
                    heapq.heappush(turns, Turn(kind.place, kind.tasks[0], open_ways, unrivalled))
            if tree.has_no_limit and not seats:
                cluster.short_of_nodes[tree] = None
            elif not tree.has_no_limit and tree.waiting and (not seats or len(ways) > 1 or kind.tasks):
                cluster.to_serve[tree] = None


def seats_for(cluster: Cluster, task: Task, ways: Iterable[Way], now: float) -> list[Seat] | None:
    for way in ways:
        if (seats := cluster.nodes.find(way)) and (closed := closed_to(cluster, task, now)):
            seats = cluster.nodes.find(way, closed)
        if seats:
            return seats
    return None


def _turns(cluster: Cluster, tree: Tree, now: float) -> Iterator[Turn]:
    cluster.short_of_nodes.pop(tree, None)
    if tree.has_no_limit:  # the queue would give everyone a turn
        yield from (Turn(kind.place, kind.tasks[0], kind.ways, True) for team in tree.waiting for kind in team.kinds)
        return
    contenders = [found for team in tree.waiting for found in _contenders(cluster, team, now)]
    if not any(contender.open_ways for contender in contenders):
        return
    if len(contenders) == 1:
        kind, _, open_ways = contenders[0]
        yield Turn(kind.place, kind.tasks[0], open_ways, True)
        return
    offered: dict[int, tuple[Task, list[Way]]] = {}

    def members(contender: Contender) -> Iterator[Waiter]:
        most = max([1, *(cluster.nodes.total_free // way.total[ANY] for way in contender.open_ways)])
        for task in islice(contender.kind.tasks, most + 1):
            offered[task.job] = task, contender.open_ways
            yield _waiter(task, contender)

    queues = [Queue(_waiter(contender.kind.tasks[0], contender), members(contender)) for contender in contenders]
    for waiter, purpose, amounts in queueing.serve(
        cluster.policy_index, tree.usage, queues, moment(now - cluster.starvation)
    ):
        if purpose == Purpose.TURN:
            task, ways = offered[waiter.serial]
            yield Turn(task.place, task, [w for w in ways if task.kind.team.observes or covers(amounts, w.total)])


def _waiter(task: Task, contender: Contender) -> Waiter:
    whole = len(contender.options) == len(task.waiter.options)
    return task.waiter if whole else task.waiter._replace(options=contender.options)


def _contenders(cluster: Cluster, team: TeamState, now: float) -> Iterator[Contender]:
    """Those that could start, and those for which the queue may keep room."""
    kept: list[frozenset[str]] = []
    for kind in team.kinds:
        if kind.models in kept:
            continue
        options, open_ways = [], []
        for index, way in enumerate(kind.ways):
            if not cluster.has_quota(kind, index):
                options.append(way.total)
            elif seats_for(cluster, kind.tasks[0], [way], now):
                options.append(way.total)
                open_ways.append(way)
            else:
                cluster.short_of_nodes[team.tree] = None
        if open_ways or (options and kind.tasks[0].queued <= now - cluster.starvation):
            yield Contender(kind, options, open_ways)
            if not open_ways and keeps_all(kind):
                kept.append(kind.models)


def keeps_all(kind: Kind) -> bool:
    """Does such a job, once starved, leave nothing of its model to those behind it in its team? Only saves time."""
    return len(kind.ways) == 1 and not kind.protected
