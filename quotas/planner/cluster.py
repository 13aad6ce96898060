"""All that a plan is made from: the nodes and their room, the jobs that run and wait, and what is reserved.

It is indexed, and changed a job at a time, so that a plan costs little however large the cluster is.
"""

import math
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from quotas.planner.amounts import Amounts
from quotas.planner.guarantees import Standing
from quotas.planner.jobs import Job, JobSpec, Reservation, Run, Slot
from quotas.planner.policy_index import Extra, PolicyIndex
from quotas.planner.prospects import Prospects, prospects_of
from quotas.planner.room import Room
from quotas.planner.run_times import RunTimes
from quotas.planner.snapshot import Snapshot
from quotas.planner.taints import RawTaint
from quotas.planner.topology import Domains
from quotas.planner.usage import Usage, count
from quotas.planner.ways import Catalogue

MOST_IDLE_QUEUES = 2000

_PLACE, _START = attrgetter("place"), attrgetter("started", "place")


@dataclass(eq=False, slots=True)
class Tree:
    """Teams under one root. They share limits, and nothing but nodes with other trees."""

    queues: dict["Queue", None] = field(default_factory=dict)  # those with a waiting job
    settled_until: float = -math.inf  # till then all wait for quota, unless the tree's use or jobs change


@dataclass(eq=False, slots=True)
class Team:
    name: str
    chain: tuple[str, ...]
    tree: Tree
    observes: bool
    is_limited: bool  # by a row of its own or an ancestor's, or by a budget
    runs: dict[Run, None] = field(default_factory=dict)
    # Those that are bound and stay, in the order of their start, by priority, size and number of slots.
    alike: dict[tuple[int, int, int], list[Run]] = field(default_factory=dict)
    last_start: float = -math.inf
    changes: int = 0  # to its standing


@dataclass(eq=False, slots=True)
class Queue:
    """Waiting jobs that differ only in age, the eldest first. If one cannot start, neither can those behind it."""

    spec: JobSpec
    team: Team
    prospects: Prospects
    likeness: str  # the same for specs that differ only in CPU, memory and run time
    jobs: list[Job] = field(default_factory=list)
    reserved: list[Job] = field(default_factory=list)  # these are not in `jobs`
    guaranteed: tuple[int, bool] = (-1, False)  # as of that many changes to the team


class Cluster:
    def __init__(
        self,
        snapshot: Snapshot,
        starvation: float,
        taints: Mapping[str, Sequence[RawTaint]] | None = None,
        run_times: RunTimes | None = None,
    ) -> None:
        self.snapshot, self.policy_index, self.starvation = snapshot, snapshot.policy_index, starvation
        self.settings = snapshot.policy_index.policy.settings
        self.room, self.catalogue, self.domains = Room(snapshot), Catalogue(snapshot, taints or {}), Domains(snapshot)
        self.run_times = run_times or RunTimes()
        self.closed: Mapping[str, str] = {}  # nodes that take no pod for now, each with the load that is too high
        self.frees_observed = False  # the jobs of observed teams start at once, and the scheduler finds them nodes
        self.usage = Usage()  # `reserved` has the reservations that are not firm, and `used` all else
        self.standing = Standing(self.policy_index)  # of runs that will stay, and of firm reservations
        self.running = Standing(self.policy_index)  # of those runs that are bound
        self.teams: dict[str, Team] = {}
        self.trees: dict[str, Tree] = {}
        self.runs: dict[str, Run] = {}
        self.on_node: dict[str, dict[Run, list[Slot]]] = defaultdict(dict)
        self.leaving: dict[Run, None] = {}
        self.lowest_priority = math.inf  # that any run has had
        self.promised: Counter[str] = Counter()  # nodes with slots of jobs that are not bound yet
        self.queue_of: dict[Job, Queue] = {}
        self.reservations: dict[Job, Reservation] = {}
        self._queues: dict[JobSpec, Queue] = {}
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] | None = None

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Whatever is changed inside is undone afterwards."""
        outer, self._undo = self._undo, []
        steps = self._undo
        try:
            yield
        finally:
            self._undo = None
            for step, arguments in reversed(steps):
                step(*arguments)
            self._undo = outer

    @contextmanager
    def supposing(self, grants: Sequence[Extra] = ()) -> Iterator[None]:
        """A trial with further grants. Nothing stays cached from it, since anyone may make up jobs for it."""
        index, snapshot, trees = self.policy_index, self.snapshot, {self.team(grant.team).tree for grant in grants}
        if grants:
            snapshot = snapshot.under(PolicyIndex(index.policy, [*index.grants, *grants], index.blocks))
        queues = (queue for tree in trees for queue in tree.queues)
        jobs = {job: self.reservations.get(job) for queue in queues for job in (*queue.reserved, *queue.jobs)}
        unchanged = {spec: queue for spec, queue in self._queues.items() if queue.team.tree not in trees}
        with self.trial():
            self._on_undo(setattr, self, "lowest_priority", self.lowest_priority)
            for job in jobs:
                self.dequeue(job)
            self._go_by(snapshot, self.catalogue.under(snapshot), unchanged)
            for job, reservation in jobs.items():
                self.enqueue(job)
                if reservation:
                    self.reserve(job, reservation)
            yield

    def team(self, name: str) -> Team:
        if name not in self.teams:
            policy_index, chain = self.policy_index, self.policy_index.chain(name)
            tree = self.trees.setdefault(chain[-1], Tree())
            self.teams[name] = Team(name, chain, tree, policy_index.observes(name), self._is_limited(name))
        return self.teams[name]

    def queue(self, spec: JobSpec) -> Queue:
        if (queue := self._queues.get(spec)) is None:
            if len(self._queues) > len(self.queue_of) + MOST_IDLE_QUEUES:
                self._queues = {known.spec: known for known in self.queue_of.values()}
            prospects = prospects_of(self.snapshot, self.catalogue, self.empty_room, self.domains, spec)
            bare = spec._replace(max_run=None, pods=tuple(pods._replace(cpu=0, memory=0) for pods in spec.pods))
            queue = self._queues[spec] = Queue(spec, self.team(spec.team), prospects, repr(bare))
        return queue

    def enqueue(self, job: Job) -> None:
        queue = self.queue_of[job] = self._queues.get(job.spec) or self.queue(job.spec)
        insort(queue.jobs, job, key=_PLACE)
        queue.team.tree.queues[queue] = None
        if queue.jobs[0] is job:
            queue.team.tree.settled_until = -math.inf
        if job.spec.held:
            self._use(queue.team, dict(job.spec.held), 1, job.spec.protected)
        self._on_undo(self.dequeue, job)

    def dequeue(self, job: Job) -> None:
        if job in self.reservations:
            self.reserve(job, None)
        queue = self.queue_of.pop(job)
        _take_out(queue.jobs, job)
        if not queue.jobs and not queue.reserved:
            del queue.team.tree.queues[queue]
        queue.team.tree.settled_until = -math.inf
        if job.spec.held:
            self._use(queue.team, dict(job.spec.held), -1, job.spec.protected)
        self._on_undo(self.enqueue, job)

    def reserve(self, job: Job, reservation: Reservation | None) -> None:
        queue, old = self.queue_of[job], self.reservations.pop(job, None)
        if old:
            self.count_reservation(job, old, -1)
            self.room.occupy(old.slots, -1)
            self._promise(old.slots, -1)
            queue.reserved.remove(job)
        else:
            _take_out(queue.jobs, job)
        if reservation:
            self.reservations[job] = reservation
            self.count_reservation(job, reservation, 1)
            self.room.occupy(reservation.slots)
            self._promise(reservation.slots, 1)
            queue.reserved.append(job)
        else:
            insort(queue.jobs, job, key=_PLACE)
        queue.team.tree.settled_until = -math.inf
        self._on_undo(self.reserve, job, old)

    def add_run(self, run: Run, leaving: bool = False) -> None:
        team = self.team(run.team)
        self.runs[run.key], team.runs[run] = run, None
        self.lowest_priority = min(self.lowest_priority, run.priority)
        for slot in run.slots:
            self.on_node[slot.node].setdefault(run, []).append(slot)
        self.room.occupy(run.slots)
        if not run.bound:
            self._promise(run.slots, 1)
        self._use(team, run.amounts, 1, run.protected)
        if leaving:
            self.leaving[run] = None
        else:
            self._stand(run, 1)
        if run.bound and run.started > team.last_start:
            self._on_undo(setattr, team, "last_start", team.last_start)
            team.last_start = run.started
        self._on_undo(self.remove_run, run)

    def remove_run(self, run: Run) -> None:
        team, leaving = self.teams[run.team], run in self.leaving
        del self.runs[run.key], team.runs[run]
        for slot in run.slots:
            self.on_node[slot.node].pop(run, None)
        self.room.occupy(run.slots, -1)
        if not run.bound:
            self._promise(run.slots, -1)
        self._use(team, run.amounts, -1, run.protected)
        if leaving:
            del self.leaving[run]
        else:
            self._stand(run, -1)
        self._on_undo(self.add_run, run, leaving)

    def mark_leaving(self, run: Run, leaving: bool = True) -> None:
        """It still has its room and its quota, but no longer makes its team a borrower."""
        if leaving:
            self.leaving[run] = None
        else:
            del self.leaving[run]
        self._stand(run, -1 if leaving else 1)
        self._on_undo(self.mark_leaving, run, not leaving)

    def kept_beside(self, own: Sequence[Slot]) -> list[Slot]:
        """What is only kept for starved jobs on these slots' nodes. It gives way to a job that has been given them."""
        nodes = {slot.node for slot in own}
        kept = (it for it in self.reservations.values() if nodes and not it.firm)
        return [slot for it in kept for slot in it.slots if slot.node in nodes]

    def set_aside(self, job: Job, reservation: Reservation, sign: int) -> None:
        """Its quota and its room. Like the next, only for a look: a trial does not undo it."""
        self.count_reservation(job, reservation, sign)
        self.room.occupy(reservation.slots, sign)

    def count_reservation(self, job: Job, reservation: Reservation, sign: int) -> None:
        """Its quota. Not undone by a trial, so whoever takes it out puts it back."""
        team = self.teams[job.spec.team]
        if reservation.firm:
            self._use(team, reservation.amounts, sign, job.spec.protected)
            self.standing.add(team.name, reservation.amounts, sign)
            self.standing.add(team.name, dict(job.spec.held), sign)
            team.changes += 1
        elif reservation.amounts:
            self.usage.reserve(team.chain, reservation.amounts, sign, protected=job.spec.protected)

    @cached_property
    def empty_room(self) -> Room:
        return Room(self.snapshot)

    def _go_by(self, snapshot: Snapshot, catalogue: Catalogue, queues: dict[JobSpec, Queue]) -> None:
        self._on_undo(self._go_by, self.snapshot, self.catalogue, self._queues)
        self.snapshot, self.policy_index = snapshot, snapshot.policy_index
        self.catalogue, self._queues = catalogue, queues
        for team in self.teams.values():
            team.is_limited = self._is_limited(team.name)

    def _is_limited(self, team: str) -> bool:
        return team in self.policy_index.blocks or bool(self.policy_index.rows_over(team))

    def _promise(self, slots: Sequence[Slot], sign: int) -> None:
        for slot in slots:
            self.promised[slot.node] += sign
            if not self.promised[slot.node]:
                del self.promised[slot.node]

    def _use(self, team: Team, amounts: Amounts, sign: int, protected: bool) -> None:
        count(self.usage.used, team.chain, amounts, sign)
        if protected:
            count(self.usage.protected, team.chain, amounts, sign)
        team.tree.settled_until = -math.inf

    def _stand(self, run: Run, sign: int) -> None:
        team = self.teams[run.team]
        team.changes += 1
        team.tree.settled_until = -math.inf
        if not run.stopping:
            self.standing.add(run.team, run.amounts, sign)
            if run.bound:
                self.running.add(run.team, run.amounts, sign)
                self._index(team, run, sign)

    def _index(self, team: Team, run: Run, sign: int) -> None:
        key = (run.priority, run.size, len(run.slots))
        runs = team.alike.setdefault(key, [])
        if sign > 0:
            insort(runs, run, key=_START)
        else:
            del runs[runs.index(run, bisect_left(runs, _START(run), key=_START))]
        if not runs:
            del team.alike[key]

    def _on_undo(self, step: Callable[..., object], *arguments: object) -> None:
        if self._undo is not None:
            self._undo.append((step, arguments))


def _take_out(jobs: list[Job], job: Job) -> None:
    del jobs[jobs.index(job, bisect_left(jobs, job.place, key=_PLACE))]
