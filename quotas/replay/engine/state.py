"""The ledger of a replay: who waits, who runs, and how much of each quota is taken."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from quotas.planner.admission import check_quota
from quotas.planner.amounts import ANY, Amounts
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.queueing import Waiter
from quotas.planner.reclaim import Tenant
from quotas.planner.snapshot import Snapshot
from quotas.planner.usage import Usage, count
from quotas.replay.engine.jobs import moment
from quotas.replay.engine.nodes import Nodes, Seat, Way


@dataclass(eq=False)
class Tree:
    """Teams that share a limit, and so a queue."""

    has_no_limit: bool  # nor any protected job, for which a guarantee is one
    usage: Usage = field(default_factory=Usage)
    waiting: dict["TeamState", None] = field(default_factory=dict)


@dataclass(eq=False)
class TeamState:
    name: str
    chain: tuple[str, ...]
    observes: bool
    tree: Tree
    kinds: list["Kind"] = field(default_factory=list)  # those with a waiting job, by the priority and age of the first
    running: dict["Task", None] = field(default_factory=dict)
    changes: int = 0  # to its use or its kinds
    drain: "Drain | None" = None


@dataclass(eq=False)
class Kind:
    """Jobs that no rule can tell apart, the eldest first."""

    team: TeamState
    ways: list[Way]
    priority: int
    protected: bool
    evictable: bool
    tasks: deque["Task"] = field(default_factory=deque)
    refused: dict[int, tuple[str, int]] = field(default_factory=dict)  # by way: whose quota, and its releases by then

    def __post_init__(self) -> None:
        self.options = [way.total for way in self.ways]
        self.largest_pod = self.ways[0].parts[0].choices[0].demand[ANY]
        self.models = frozenset(model for option in self.options for model in option)

    @property
    def place(self) -> tuple[int, float, int]:
        return self.tasks[0].place


@dataclass(eq=False, slots=True)
class Task:
    """One attempt at a job."""

    job: int
    kind: Kind
    duration: float
    queued: float
    waiter: Waiter
    place: tuple[int, float, int]
    started: float = 0
    seats: Sequence[Seat] = ()
    amounts: Amounts = field(default_factory=dict)
    tenants: Sequence[Tenant] = ()


class Drain(NamedTuple):
    """Nodes that a team's other jobs must keep off, so that they empty for a starved one."""

    task: Task
    nodes: frozenset[str]
    chosen_at: float


class Cluster:
    def __init__(self, snapshot: Snapshot, starvation: float) -> None:
        self.starvation = starvation
        self.policy_index: PolicyIndex = snapshot.policy_index
        self.nodes = Nodes(snapshot)
        self.teams: dict[str, TeamState] = {}
        self.trees: dict[str, Tree] = {}
        self.to_serve: dict[Tree, None] = {}
        self.short_of_nodes: dict[Tree, None] = {}
        self._releases: Counter[str] = Counter()

    def team(self, name: str) -> TeamState:
        if name not in self.teams:
            chain, limits = self.policy_index.chain(name), self.policy_index.limits
            limited = [up for up in chain if any(limit is not None for limit in limits.get(up, {}).values())]
            tree = self.trees.setdefault(limited[-1] if limited else name, Tree(has_no_limit=not limited))
            self.teams[name] = TeamState(name, chain, self.policy_index.observes(name), tree)
        return self.teams[name]

    def enqueue(self, job: int, kind: Kind, duration: float, now: float) -> None:
        team = kind.team
        team.tree.has_no_limit &= not kind.protected
        waiter = Waiter(team.name, kind.options, kind.priority, False, kind.protected, moment(now), job)
        kind.tasks.append(Task(job, kind, duration, now, waiter, (-kind.priority, now, job)))
        if len(kind.tasks) == 1:
            team.kinds.append(kind)
            self._reorder(team)
        self.to_serve[team.tree] = None

    def dequeue(self, task: Task) -> None:
        task.kind.tasks.remove(task)
        if not task.kind.tasks:
            task.kind.team.kinds.remove(task.kind)
        team = task.kind.team
        self._reorder(team)
        if team.drain and team.drain.task is task:
            team.drain = None
            self.to_serve[team.tree] = None

    def has_quota(self, kind: Kind, way: int) -> bool:
        """A refusal is remembered until something leaves the quota that caused it."""
        if (known := kind.refused.get(way)) and self._releases[known[0]] == known[1]:
            return False
        team = kind.team
        if team.observes or team.tree.has_no_limit:
            return True
        refusal = check_quota(self.policy_index, team.tree.usage, team.name, kind.options[way], {}, {}, kind.protected)
        if refusal:
            kind.refused[way] = refusal.team, self._releases[refusal.team]
        return refusal is None

    def ways_with_quota(self, kind: Kind) -> list[Way]:
        return [way for index, way in enumerate(kind.ways) if self.has_quota(kind, index)]

    def take(self, task: Task, seats: Sequence[Seat], *, reserved: bool = False) -> None:
        task.seats, task.amounts = seats, {}
        for seat in seats:
            for model, amount in seat.choice.demand.items():
                task.amounts[model] = task.amounts.get(model, 0) + seat.copies * amount
        self._count(task, 1, reserved)

    def release(self, task: Task, *, reserved: bool = False) -> None:
        self._count(task, -1, reserved)
        for name in task.kind.team.chain:
            self._releases[name] += 1

    def wake(self, team: TeamState) -> None:
        """After one of its jobs has left."""
        self.to_serve |= self.short_of_nodes
        self.to_serve[team.tree] = None

    def _count(self, task: Task, sign: int, reserved: bool) -> None:
        team, usage = task.kind.team, task.kind.team.tree.usage
        self.nodes.occupy(task.seats, sign)
        count(usage.reserved if reserved else usage.used, team.chain, task.amounts, sign)
        if task.kind.protected:
            count(usage.protected, team.chain, task.amounts, sign)
        team.changes += 1

    def _reorder(self, team: TeamState) -> None:
        team.changes += 1
        if team.kinds:
            team.kinds.sort(key=lambda kind: kind.place)
            team.tree.waiting[team] = None
        else:
            del team.tree.waiting[team]
