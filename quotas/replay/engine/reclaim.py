"""Reclaim in a replay: asking for a plan, and the time that it takes to carry one out."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from quotas.planner.admission import check_quota
from quotas.planner.amounts import ANY, Amounts
from quotas.planner.guarantees import Standing
from quotas.planner.reclaim import Need, Scene, Tenant
from quotas.planner.usage import Usage, count
from quotas.replay.engine.drain import closed_to
from quotas.replay.engine.jobs import moment
from quotas.replay.engine.nodes import Seat, Way
from quotas.replay.engine.queueing import seats_for
from quotas.replay.engine.state import Cluster, Kind, Task, TeamState

RETRY_SECONDS = 60  # after finding no plan


@dataclass(eq=False)
class OpenReclaim:
    task: Task
    victims: list[Task]


class Reclaimer:
    def __init__(self, cluster: Cluster) -> None:
        self.open_reclaims: list[OpenReclaim] = []
        self.leaving: dict[Task, float] = {}  # each with the time of its eviction
        self.retry_at: float | None = None
        self._cluster, self._policy_index, self._settings = (
            cluster,
            cluster.policy_index,
            cluster.policy_index.policy.settings,
        )
        self._standing = Standing(cluster.policy_index)  # of those that run and are not leaving, and of open reclaims
        self._borrowed: dict[TeamState, int] = {}
        self._uncounted: dict[TeamState, Amounts] = {}
        self._entitled: dict[TeamState, tuple[int, list[Kind]]] = {}
        self._resting_until: dict[Kind, float] = {}
        self._evicted_at: deque[float] = deque(maxlen=self._settings.evictions_per_minute)

    def note_start(self, task: Task) -> None:
        self._count(task, 1)

    def note_end(self, task: Task) -> None:
        if self.leaving.pop(task, None) is None:
            self._count(task, -1)

    def begin_next(self, now: float) -> OpenReclaim | None:
        """Reserves nodes and quota for the first, by priority and age, that can have them."""
        self.retry_at = None
        if not (waiting := [team for tree in self._cluster.trees.values() for team in tree.waiting]):
            return None
        self._catch_up()
        if not self._borrowed and not self.leaving:
            return None
        due = []
        for kind in self._preemptors(waiting):
            if now >= (again := self._resting_until.get(kind, now)):
                due.append(kind)
            else:
                self.retry_at = min(again, self.retry_at or again)
        if not due:
            return None
        scene = cache(partial(self._scene, now))
        for kind in sorted(due, key=lambda kind: kind.place):
            for way in kind.ways:
                may_fit = way.total[ANY] <= self._most_to_be_had() and self._standing.is_within(
                    kind.team.name, way.total
                )
                if may_fit and (reclaim := self._plan(*scene(), kind.tasks[0], way, now)):
                    return reclaim
        self._resting_until |= dict.fromkeys(due, now + RETRY_SECONDS)
        return None

    def starters(self, now: float) -> Iterator[tuple[Task, Sequence[Seat]]]:
        """The preemptors that have room now, where it was made for them or elsewhere."""
        cluster = self._cluster
        for reclaim in list(self.open_reclaims):
            task, team = reclaim.task, reclaim.task.kind.team
            refusal = check_quota(self._policy_index, team.tree.usage, team.name, task.amounts, {}, task.amounts)
            is_ready = not refusal and not cluster.nodes.are_overfull(task.seats)
            cluster.release(task, reserved=True)
            seats = task.seats if is_ready else seats_for(cluster, task, cluster.ways_with_quota(task.kind), now)
            if not seats:
                cluster.take(task, task.seats, reserved=True)
                continue
            self._count(task, -1)
            for victim in reclaim.victims if reclaim is self.open_reclaims[-1] else ():  # a later one may count on them
                if self.leaving.pop(victim, None) is not None:
                    self._count(victim, 1)
            self.open_reclaims.remove(reclaim)
            cluster.wake(team)
            yield task, seats

    def _count(self, task: Task, sign: int) -> None:
        task.kind.team.changes += 1
        uncounted = self._uncounted.setdefault(task.kind.team, {})
        for model, amount in task.amounts.items():
            uncounted[model] = uncounted.get(model, 0) + sign * amount

    def _catch_up(self) -> None:
        """Only done when someone waits."""
        for team, amounts in self._uncounted.items():
            self._standing.add(team.name, amounts)
            if team.name and not team.observes and (borrowed := self._standing.borrowed(team.name)):
                self._borrowed[team] = borrowed
            else:
                self._borrowed.pop(team, None)
        self._uncounted.clear()

    def _preemptors(self, waiting: list[TeamState]) -> Iterator[Kind]:
        for team in waiting:
            if self._entitled.get(team, (-1,))[0] != team.changes:
                self._entitled[team] = team.changes, [] if team.observes else list(self._within(team))
            yield from self._entitled[team][1]

    def _within(self, team: TeamState) -> Iterator[Kind]:
        too_much: list[Amounts] = []
        for kind in team.kinds:
            for option in kind.options:
                if any(other[ANY] <= option[ANY] and other.keys() == option.keys() for other in too_much):
                    continue
                if self._standing.is_within(team.name, option):
                    yield kind
                    break
                too_much += [option] if len(option) == 2 else []  # of one model, so that more of it is too much too

    def _most_to_be_had(self) -> int:
        leaving = sum(task.amounts[ANY] for task in self.leaving)
        return self._cluster.nodes.total_free + leaving + sum(self._borrowed.values())

    def _usage(self) -> Usage:
        usage = Usage()
        for tree in self._cluster.trees.values():
            usage.used.update(tree.usage.used)
            usage.reserved.update(tree.usage.reserved)
        for task in self.leaving:
            count(usage.used, task.kind.team.chain, task.amounts, -1)
        return usage

    def _scene(self, now: float) -> tuple[Scene, dict[str, Task]]:
        """Only possible victims are tenants of a node. The rest of each team is one tenant with no node."""
        tenants: list[Tenant] = []
        by_job: dict[str, Task] = {}
        for team in self._cluster.teams.values():
            rest: dict[str, int] = {}
            borrowed = self._borrowed.get(team, 0)
            for task in team.running:
                if task in self.leaving:
                    continue
                is_ripe = task.started + self._settings.min_run_seconds <= now
                if task.amounts[ANY] <= borrowed and is_ripe and task.kind.evictable:
                    task.tenants = task.tenants or _tenants(task)
                    tenants += task.tenants
                    by_job[str(task.job)] = task
                else:
                    for model, amount in task.amounts.items():
                        rest[model] = rest.get(model, 0) + amount
            tenants.append(Tenant(f"team {team.name}", team.name, "", rest, {}, 0, moment(0), evictable=False))
        scene = Scene(self._policy_index, self._usage(), self._cluster.nodes.free, tenants)
        for task in (*by_job.values(), *self.leaving):
            for seat in task.seats:
                scene.occupy(seat.node, seat.choice.takes, -seat.copies)
        for reclaim in self.open_reclaims:
            scene.expect(reclaim.task.kind.team.name, reclaim.task.amounts)
        return scene, by_job

    def _plan(self, scene: Scene, tasks: dict[str, Task], task: Task, way: Way, now: float) -> OpenReclaim | None:
        needs: list[Need] = []
        choices_of = {}
        open_nodes = self._cluster.nodes.free.keys() - closed_to(self._cluster, task, now)
        for copies, choices in way.parts:
            takes = {name: units for name, units in choices[0].takes.items() if name != ANY}
            nodes = [(c.demand, [node for node in c.nodes if node in open_nodes]) for c in choices]
            for _ in range(copies):
                needs.append(Need(f"need {len(needs)}", takes, nodes))
                choices_of[needs[-1].uid] = choices
        plan = scene.plan(task.kind.team.name, needs)
        if not plan or not (plan.victims or self.leaving):  # with nobody to wait for, the queue decides
            return None
        seats = [
            Seat(node, next(c for c in choices_of[need.uid] if node in c.nodes), 1) for need, node, _ in plan.places
        ]
        self._cluster.dequeue(task)
        self._cluster.take(task, seats, reserved=True)
        self._count(task, 1)
        victims = Counter(tasks[victim.gang] for victim in plan.victims)
        for victim, pods in victims.items():
            self._count(victim, -1)
            self.leaving[victim] = max(self._next_eviction(now) for _ in range(pods))
        self.open_reclaims.append(OpenReclaim(task, list(victims)))
        return self.open_reclaims[-1]

    def _next_eviction(self, now: float) -> float:
        recent = self._evicted_at
        recent.append(max(now + self._settings.notice_seconds, recent[0] + 60 if len(recent) == recent.maxlen else 0))
        return recent[-1]


def _tenants(task: Task) -> list[Tenant]:
    team, priority, started_at = task.kind.team.name, task.kind.priority, moment(task.started)
    pods = [seat for seat in task.seats for _ in range(seat.copies)]
    return [
        Tenant(f"{task.job}/{index}", team, node, choice.demand, choice.takes, priority, started_at, gang=str(task.job))
        for index, (node, choice, _) in enumerate(pods)
    ]
