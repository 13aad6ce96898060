"""Replaying jobs under a policy, event by event. Every decision is asked of the rules that a live cluster gets."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from quotas.planner.admission import check_quota, demand_on, team_demand_on
from quotas.planner.amounts import ANY, Amounts
from quotas.planner.demand import Requests
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.refusals import NO_RESOURCE, Refusal, main_refusal
from quotas.planner.snapshot import NodeClass, Snapshot
from quotas.planner.usage import Usage
from quotas.policy.spec import Policy
from quotas.replay.engine import queueing
from quotas.replay.engine.jobs import Job, Record, Rejection, Scenario, Stretch
from quotas.replay.engine.nodes import Nodes, Pricing, Seat, ways_of
from quotas.replay.engine.reclaim import Reclaimer
from quotas.replay.engine.state import Cluster, Kind, Task

NO_NODES = "no set of nodes can hold it"
STEPS_PER_REPORT = 200


def replay(
    scenario: Scenario,
    policy: Policy,
    *,
    starvation: float,
    resume: bool = False,
    progress: Callable[[float], None] = lambda _: None,
) -> Record:
    """Until every job has finished. With `resume`, an evicted job keeps what it has done."""
    return _Replay(scenario, policy, starvation, resume).run(progress)


class _Replay:
    def __init__(self, scenario: Scenario, policy: Policy, starvation: float, resume: bool) -> None:
        self._jobs, self._resume = scenario.jobs, resume
        namespaces = {job.owner: scenario.namespaces.get(job.owner, {}) for job in scenario.jobs}
        self._snapshot = Snapshot(PolicyIndex(policy), scenario.nodes, namespaces)
        self._named_teams = {team.name.lower(): team.name for team in policy.teams if scenario.names_teams}
        self._cluster, self._empty = Cluster(self._snapshot, starvation), Nodes(self._snapshot)
        self._reclaimer = Reclaimer(self._cluster) if policy.settings.reclaim else None
        self._record = Record(self._empty.total_free)
        self._kinds: dict[object, Kind | Rejection] = {}
        self._events: list[tuple[float, int, Task | None]] = []  # a task may end then; None only asks for a look
        self._serial = count()
        self._now, self._finished = 0.0, 0

    def run(self, progress: Callable[[float], None]) -> Record:
        jobs, events, retry_at = self._jobs, self._events, math.inf
        coming = sorted(range(len(jobs)), key=lambda index: (jobs[index].arrival, index), reverse=True)
        for step in count():
            self._now = min(
                jobs[coming[-1]].arrival if coming else math.inf, events[0][0] if events else math.inf, retry_at
            )
            if self._now == math.inf:
                break
            if step % STEPS_PER_REPORT == 0:
                progress(self._finished / len(jobs))
            self._end_due()
            while coming and jobs[coming[-1]].arrival <= self._now:
                self._arrive(coming.pop())
            self._settle()
            retry_at = (self._reclaimer and self._reclaimer.retry_at) or math.inf
        return self._record

    def _arrive(self, index: int) -> None:
        job = self._jobs[index]
        kind = self._kind_of(job)
        if isinstance(kind, Rejection):
            self._record.rejections.append(kind)
            self._finished += 1
        else:
            self._cluster.enqueue(index, kind, job.duration, self._now)

    def _settle(self) -> None:
        reclaimer = self._reclaimer
        while True:
            for task, seats in reclaimer.starters(self._now) if reclaimer and reclaimer.open_reclaims else ():
                self._start(task, seats)
            for task, seats in queueing.starters(self._cluster, self._now):
                self._cluster.dequeue(task)
                self._start(task, seats)
            if not reclaimer or not (reclaim := reclaimer.begin_next(self._now)):
                return
            self._cluster.wake(reclaim.task.kind.team)
            for victim in reclaim.victims:
                self._look_at(reclaimer.leaving[victim], victim)
            self._end_due()

    def _start(self, task: Task, seats: Sequence[Seat]) -> None:
        self._cluster.take(task, seats)
        task.started = self._now
        task.kind.team.running[task] = None
        self._look_at(self._now + task.duration, task)
        if self._reclaimer:
            self._reclaimer.note_start(task)
            if 0 < (least := self._snapshot.policy_index.policy.settings.min_run_seconds) < task.duration:
                self._look_at(self._now + least, None)

    def _look_at(self, time: float, task: Task | None) -> None:
        heapq.heappush(self._events, (time, next(self._serial), task))

    def _end_due(self) -> None:
        while self._events and self._events[0][0] <= self._now:
            task = heapq.heappop(self._events)[2]
            if not task or task not in task.kind.team.running:
                continue
            if task.started + task.duration <= self._now:
                self._end(task, evicted=False)
                self._finished += 1
            elif self._reclaimer and self._reclaimer.leaving.get(task, math.inf) <= self._now:
                self._end(task, evicted=True)
                done = self._now - task.started if self._resume else 0
                self._cluster.enqueue(task.job, task.kind, task.duration - done, self._now)

    def _end(self, task: Task, *, evicted: bool) -> None:
        team = task.kind.team
        del team.running[task]
        self._cluster.release(task)
        self._cluster.wake(team)
        if self._reclaimer:
            self._reclaimer.note_end(task)
        self._record.stretches.append(
            Stretch(task.job, team.name, task.amounts[ANY], task.queued, task.started, self._now, evicted)
        )

    def _kind_of(self, job: Job) -> Kind | Rejection:
        policy_index = self._snapshot.policy_index
        named = self._named_teams.get(job.owner.lower())
        team = named or self._snapshot.team_of(job.owner)
        protected = policy_index.protects(job.priority_class, job.owner_kind, job.kinds_above)
        key = (team, "" if team else job.owner, job.pods, job.priority, protected, job.owner_kind == "DaemonSet")
        if key not in self._kinds:
            price: Pricing = partial(demand_on, self._snapshot, job.owner)
            if policy_index.observes(team):
                price = _unchecked_demand
            elif named:
                price = partial(team_demand_on, policy_index, team)
            self._kinds[key] = self._new_kind(team, job, protected, price)
        return self._kinds[key]

    def _new_kind(self, name: str, job: Job, protected: bool, price: Pricing) -> Kind | Rejection:
        ways, team = ways_of(self._snapshot, job.pods, price), self._cluster.team(name)
        if isinstance(ways, Refusal):
            return Rejection(name, NO_NODES if ways == NO_RESOURCE else ways.text)
        ways = [way for way in ways if self._empty.find(way)]
        answers = [
            None
            if team.observes
            else check_quota(self._snapshot.policy_index, Usage(), name, way.total, {}, {}, protected)
            for way in ways
        ]
        if all(answers):
            return Rejection(name, main_refusal(filter(None, answers)).text if answers else NO_NODES)
        ways = [way for way, refusal in zip(ways, answers, strict=True) if not refusal]
        return Kind(team, ways, job.priority, protected, evictable=not protected and job.owner_kind != "DaemonSet")


def _unchecked_demand(requests: Requests, node_class: NodeClass) -> Amounts | Refusal:
    return node_class.demand(requests) or NO_RESOURCE
