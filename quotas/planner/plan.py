"""The planner: for each waiting job, start here, evict these and then start, keep this room, or wait.

The gate, the filter, reclaim, expected start and the replay all act on what `plan` decides.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple

from quotas.planner import refusals, reserving, victims
from quotas.planner.admission import check_quota
from quotas.planner.amounts import ANY, Amounts, covers
from quotas.planner.cluster import Cluster, Queue, Team, Tree
from quotas.planner.jobs import Job, JobSpec, Reservation, Run, Slot, frozen, total_of
from quotas.planner.prospects import Growth
from quotas.planner.queueing import Order, Rank, Tier
from quotas.planner.refusals import Code, Refusal, main_refusal
from quotas.planner.snapshot import NodeClass
from quotas.planner.topology import Search
from quotas.planner.victims import Clearance, Clearing
from quotas.planner.ways import Way


class Start(NamedTuple):
    job: Job
    run: Run  # with no slots if nothing is planned for such a job


class Evict(NamedTuple):
    """The slots and their quota are the job's from now on. It starts once the victims and the awaited have gone."""

    job: Job
    slots: Sequence[Slot]
    victims: Sequence[Run]
    awaited: Sequence[Run]
    by_priority: bool = False  # not for a guarantee
    by_scheduler: bool = False  # which preempts them itself when it tries the pods


class Reserve(NamedTuple):
    job: Job
    reservation: Reservation | None


class Show(NamedTuple):
    """The job has quota and no room. It leaves the gate, so that an autoscaler may add nodes for it."""

    job: Job
    growth: Growth


Decision = Start | Evict | Reserve | Show


@dataclass(slots=True)
class Plan:
    decisions: list[Decision] = field(default_factory=list)
    again_at: float = math.inf  # when time alone may next change something
    lacks_nodes: bool = False  # a job has quota, and waits for room
    reasons: dict[Queue, Refusal | None] = field(default_factory=dict)  # why the jobs that are left wait


def plan(cluster: Cluster, now: float) -> Plan:
    """The cluster is left as it was."""
    with cluster.trial():
        made = carry_out(cluster, now)
        made.reasons = {queue: reason(cluster, queue) for tree in cluster.trees.values() for queue in tree.queues}
    return made


def carry_out(cluster: Cluster, now: float) -> Plan:
    """The same decisions, and the cluster is left as they make it."""
    return _Round(cluster, now).go()


def reason(cluster: Cluster, queue: Queue) -> Refusal | None:
    """Quota that is reserved for one of these jobs does not count against them."""
    spec, prospects = queue.spec, queue.prospects
    if prospects.obstacle or not prospects.ways or queue.team.observes:
        return prospects.obstacle
    own = cluster.reservations[queue.reserved[0]] if queue.reserved else None
    if own and own.firm:
        return refusals.MAKING_ROOM
    ask = partial(check_quota, cluster.policy_index, cluster.usage, spec.team, protected=spec.protected)
    answers = [ask(way.least, dict(spec.held), own.amounts if own else {}) for way in prospects.ways]
    return main_refusal(filter(None, answers)) if all(answers) else refusals.no_room(spec)


def search_for(cluster: Cluster, job: Job, among: Collection[str] | None = None, own: Sequence[Slot] = ()) -> Search:
    """`own` are slots of its gang's run that are the job's to give up."""
    spec, gang, mine = job.spec, cluster.runs.get(job.spec.joins), set(map(id, own))
    beside = [slot.node for slot in gang.slots if id(slot) not in mine] if gang else ()
    spreads = cluster.settings.placement == "spread"
    return Search(cluster.room, cluster.domains, spec, beside, cluster.closed, among, spreads)


def backfillable(cluster: Cluster, spec: JobSpec, now: float) -> list[Reservation]:
    """Those whose room such a job would have left again before it is needed."""
    if spec.max_run is None:
        return []
    return [it for it in cluster.reservations.values() if it.slots and it.needed_at >= now + spec.max_run]


def company(cluster: Cluster, team: str, node: str) -> float:
    """Lower is better. A borrower beside young borrowers keeps that node cheap to take back, and the others whole."""
    borrows = cluster.standing.borrowed
    return max((-run.started if borrows(run.team) else 0 for run in cluster.on_node.get(node, ())), default=0)


class _Round:
    """Once through the queue, in order."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster, self._now, self._plan = cluster, now, Plan()
        self._trees = [tree for tree in cluster.trees.values() if tree.queues and tree.settled_until <= now]
        self._unsettled: set[Tree] = set()
        self._order = Order(cluster, now, (queue for tree in self._trees for queue in tree.queues))
        # The reservations of jobs whose turn is yet to come. Their quota is shared out afresh.
        self._later: dict[Job, Reservation] = {}
        self._keeping: list[tuple[Team, frozenset[NodeClass]]] = []  # who has had room kept in this round
        self._started: set[Run] = set()
        self._took_reserved_room = False

    def go(self) -> Plan:
        cluster, order, serial = self._cluster, self._order, count()
        heap: list[tuple[Rank, int, Job, Queue, int]] = []

        def push(job: Job, queue: Queue) -> None:
            heapq.heappush(heap, (order.rank(job, queue), next(serial), job, queue, queue.team.changes))

        for queue in [queue for tree in self._trees for queue in tree.queues]:
            for job in queue.reserved:
                if not (reservation := cluster.reservations[job]).firm:
                    self._later[job] = reservation
                    cluster.count_reservation(job, reservation, -1)
            for job in (*queue.reserved, *queue.jobs[:1]):
                push(job, queue)
        stuck: set[Queue] = set()
        while heap:
            rank, _, job, queue, changes = heapq.heappop(heap)
            if changes != queue.team.changes and heap and order.rank(job, queue) > rank:
                push(job, queue)  # its team was served meanwhile
                continue
            was_first = bool(queue.jobs) and queue.jobs[0] is job
            if was_first and queue in stuck:
                continue
            if not self._serve(job, queue, rank):
                stuck.add(queue)
            elif was_first and queue.jobs:
                push(queue.jobs[0], queue)
        self._plan.again_at = min(self._plan.again_at, order.next_starves_at)
        for tree in self._trees:
            if tree not in self._unsettled:
                tree.settled_until = order.next_starves_at
        for tree in cluster.trees.values():
            if tree.queues and tree.settled_until > self._now:
                self._plan.again_at = min(self._plan.again_at, tree.settled_until)
        return self._plan

    def _serve(self, job: Job, queue: Queue, rank: Rank) -> bool:
        """Might the next job of its queue get anything?"""
        cluster, old = self._cluster, self._cluster.reservations.get(job)
        if queue.prospects.is_free or (queue.team.observes and cluster.frees_observed):
            self._later.pop(job, None)
            if old and not old.firm:
                cluster.count_reservation(job, old, 1)
            return self._start(job, [])
        if old:
            cluster.room.occupy(old.slots, -1)
            if not self._later.pop(job, None):
                cluster.count_reservation(job, old, -1)
        outcome = self._decide(job, queue, rank, old)
        if old:
            cluster.room.occupy(old.slots)
            cluster.count_reservation(job, old, 1)
        match outcome:
            case list():
                return self._start(job, outcome)
            case Evict():
                return self._evict(outcome)
            case Show():
                return self._show(outcome)
        if outcome != old:
            cluster.reserve(job, outcome)
            self._plan.decisions.append(Reserve(job, outcome))
        return bool(outcome and outcome.firm)

    def _decide(
        self, job: Job, queue: Queue, rank: Rank, old: Reservation | None
    ) -> list[Slot] | Evict | Show | Reservation | None:
        """With its own reservation taken out."""
        cluster, spec, team = self._cluster, job.spec, queue.team
        answers = [(way, self._refusal(job, team, way.least)) for way in queue.prospects.ways]
        ways = [way for way, refusal in answers if not refusal]
        if ways or (cluster.settings.reclaim and len(team.chain) > 1):
            self._unsettled.add(team.tree)
        ahead = self._passable(job, queue, rank)
        if ways and (slots := self._free_slots(job, queue, ways, old, ahead)):
            return slots
        self._plan.lacks_nodes |= bool(ways)
        if old and old.firm:
            return old
        if job.may_evict and not team.observes:
            quota_full = (way for way, refusal in answers if not refusal or refusal.code == Code.QUOTA_FULL)
            if cluster.settings.reclaim and (owed := self._order.guaranteed_ways(job, queue, quota_full)):
                if found := self._reclaim(job, queue, owed, ways, ahead):
                    return found
            if ways and spec.preempts and (found := self._preempt(job, queue, ways, ahead)):
                return found
        for growth in queue.prospects.growth:
            if not self._refusal(job, team, growth.total):
                return Show(job, growth)
        if team.observes or spec.demoted or not self._order.is_starved(job):
            return None
        if ways:
            return self._keep_room(job, queue, rank, ways, old)
        totals = (way.total for way, refusal in answers if refusal and refusal.code == Code.QUOTA_FULL)
        amounts = reserving.quota_towards(cluster, team.name, totals)
        return Reservation(amounts, (), old.since if old else self._now) if amounts else None

    def _refusal(self, job: Job, team: Team, demand: Amounts) -> Refusal | None:
        spec, cluster = job.spec, self._cluster
        if team.observes or not (team.is_limited or spec.protected):
            return None
        return check_quota(cluster.policy_index, cluster.usage, team.name, demand, dict(spec.held), {}, spec.protected)

    def _passable(self, job: Job, queue: Queue, rank: Rank) -> list[Reservation]:
        """The reservations whose room the job may take, since it stands before them by right."""
        if not self._later:
            return []
        is_senior = rank.tier in (Tier.UNDER_WAY, Tier.GUARANTEED_AND_RESERVED, Tier.RESERVED) or (
            rank.tier == Tier.GUARANTEED and self._order.is_starved(job)
        )
        return [
            reservation
            for other, reservation in self._later.items()
            if reservation.slots and (is_senior or (other.spec.team == job.spec.team and job.place < other.place))
        ]

    def _free_slots(
        self, job: Job, queue: Queue, ways: list[Way], old: Reservation | None, ahead: list[Reservation]
    ) -> list[Slot] | None:
        cluster = self._cluster
        if old and old.slots and (slots := self._find(job, queue, ways, {slot.node for slot in old.slots})):
            return slots
        if slots := self._find(job, queue, ways):
            return slots
        if others := [it for it in backfillable(cluster, job.spec, self._now) if it is not old]:
            with _opened(cluster, others):
                if slots := self._find(job, queue, ways):
                    return slots
        if not ahead:
            return None
        with _opened(cluster, ahead):
            slots = self._find(job, queue, ways)
        self._took_reserved_room |= bool(slots)
        return slots

    def _find(self, job: Job, queue: Queue, ways: list[Way], among: Collection[str] | None = None) -> list[Slot] | None:
        cluster, team = self._cluster, queue.team
        if not (ways := [way for way in ways if way.total[ANY] <= cluster.room.total_free]):
            return None
        search = search_for(cluster, job, among)
        if len(ways) > 1:
            ways.sort(key=lambda way: not cluster.standing.is_within(team.name, way.total))
        for way in ways:
            if cluster.settings.reclaim and not cluster.standing.is_within(team.name, way.total):
                search.liking = partial(company, cluster, team.name)
            if (slots := search.find(way)) and not (way.mixed and self._refusal(job, team, total_of(slots))):
                return slots
        return None

    def _reclaim(
        self, job: Job, queue: Queue, owed: list[Way], with_quota: list[Way], ahead: list[Reservation]
    ) -> list[Slot] | Evict | None:
        """Room that is kept for a borrower is taken last, or that job might never get it all."""
        cluster, team = self._cluster, queue.team.name
        candidates = [run for run in victims.borrowers(cluster, team, self._now) if run not in self._started]
        self._note_ripening(queue.team)
        clearing = Clearing(cluster, job, self._now, candidates, partial(victims.is_borrowed, cluster, team))
        with _opened(cluster, ahead):
            found = clearing.cheapest(search_for(cluster, job), owed) if candidates or cluster.leaving else None
        others = [it for other, it in self._later.items() if it.slots and other.spec.team != team and it not in ahead]
        if not found and others:
            with _opened(cluster, [*ahead, *others]):
                if slots := self._find(job, queue, with_quota):
                    self._took_reserved_room = True
                    return slots
                found = clearing.cheapest(search_for(cluster, job), owed)
        self._took_reserved_room |= bool(found and (ahead or others))
        return _eviction(job, found)

    def _preempt(self, job: Job, queue: Queue, ways: list[Way], ahead: list[Reservation]) -> Evict | None:
        """By priority, which the scheduler does itself for single pods. It would tear a gang apart."""
        cluster, team, reclaims = self._cluster, queue.team, self._cluster.settings.reclaim
        if not any(priority < job.spec.priority for priority in cluster.priorities):
            return None
        lower = [
            run
            for run in cluster.runs.values()
            if run.priority < job.spec.priority and run.bound and not run.stopping
            if run not in cluster.leaving and run not in self._started and (run.team == team.name or not run.protected)
        ]
        is_owed = bool(self._order.guaranteed_ways(job, queue, ways))

        def is_spare(run: Run) -> bool:
            return is_owed or run.team == team.name or victims.is_borrowed(cluster, team.name, run)

        singles = [run for run in lower if not run.is_gang]
        ours = [
            run for run in lower if victims.may_go(cluster, run, self._now) and not cluster.teams[run.team].observes
        ]
        tries = [(singles, True)] if job.spec.size == 1 or not reclaims else []
        with _opened(cluster, ahead):
            for candidates, by_scheduler in [*tries, *([(ours, False)] if reclaims else [])]:
                clearing = Clearing(cluster, job, self._now, candidates, is_spare)
                if (found := clearing.cheapest(search_for(cluster, job), ways) if candidates else None) and (
                    eviction := _eviction(job, found)
                ):
                    self._took_reserved_room |= bool(ahead)
                    return eviction._replace(by_priority=True, by_scheduler=by_scheduler)
        return None

    def _keep_room(
        self, job: Job, queue: Queue, rank: Rank, ways: list[Way], old: Reservation | None
    ) -> Reservation | None:
        """For one job at a time on the same nodes, since room that builds up stands idle.

        A job within a guarantee gets it besides, and so does one whose team has started nothing for long.
        """
        cluster, now, team, reach = self._cluster, self._now, queue.team, queue.prospects.reach
        rivals = [other for other, theirs in self._keeping if not reach.isdisjoint(theirs)]
        is_passed_over = team.last_start <= now - cluster.starvation and PASSED
        if rank.tier != Tier.UNDER_WAY and (
            team in rivals or (rivals and not (old or rank.tier < Tier.RESERVED or is_passed_over))
        ):
            return None
        later = [it for it in self._later.values() if it.slots] if old else self._passable(job, queue, rank)
        with _opened(cluster, later):
            found = self._choose_room(job, queue, ways, old)
        if not found:
            return None
        self._keeping.append((team, reach))
        self._took_reserved_room |= bool(later) and (not old or found.slots != old.slots)
        if team.is_limited or job.spec.protected:
            total = total_of(found.slots) or ways[0].total
            is_held = covers(dict(job.spec.held), total)
            return found._replace(amounts={} if is_held or self._refusal(job, team, total) else total)
        return found

    def _choose_room(self, job: Job, queue: Queue, ways: list[Way], old: Reservation | None) -> Reservation | None:
        cluster, now, team = self._cluster, self._now, queue.team
        since, among = old.since if old else now, None
        if not (old and old.slots) and not cluster.room.total_free:
            return Reservation({}, (), since)  # there is nothing to keep yet, and its rank gets it the first that frees
        if old and old.slots and now - old.chosen_at < cluster.starvation and not self._took_reserved_room:
            kept = {slot.node for slot in old.slots}
            search = search_for(cluster, job)
            roomy = {slot.node for way in ways for slot in search.some(way.parts[0], way.parts[0].copies, ())}
            if roomy <= kept and any(covers(way.total, total_of(old.slots)) for way in ways):
                return old._replace(amounts={})
            among = kept | roomy
        is_owed = cluster.settings.reclaim and queue.prospects.fits_guarantee and TAKEBACK
        spare = set(victims.borrowers(cluster, team.name, now)) if is_owed else set()
        for nodes in (among, None) if among else (None,):
            search = search_for(cluster, job, nodes)
            found = (reserving.soonest(cluster, search, way, now, spare.__contains__) for way in ways)
            if best := min(filter(None, found), key=lambda kept: kept[:2], default=None):
                return Reservation({}, best.slots, since, old.chosen_at if old and nodes else now, best.needed_at)
        return None

    def _note_ripening(self, team: Team) -> None:
        if least := self._cluster.settings.min_run_seconds:
            ripe_at = (run.started + least for run in self._cluster.runs.values() if run.team != team.name)
            self._plan.again_at = min([self._plan.again_at, *(at for at in ripe_at if at > self._now)])

    def _start(self, job: Job, slots: list[Slot]) -> bool:
        spec = job.spec
        facts = (self._now, job.place, spec.max_run, spec.protected, spec.evictable)
        run = Run(job.key, spec.team, slots, total_of(slots), *facts, is_gang=spec.size > 1)
        self._cluster.dequeue(job)
        self._cluster.add_run(run)
        self._started.add(run)
        self._plan.decisions.append(Start(job, run))
        return True

    def _evict(self, eviction: Evict) -> bool:
        cluster, job, total = self._cluster, eviction.job, total_of(eviction.slots)
        for run in eviction.victims:
            cluster.mark_leaving(run)
        amounts = {} if covers(dict(job.spec.held), total) else total
        cluster.reserve(job, Reservation(amounts, eviction.slots, self._now, firm=True))
        self._plan.decisions.append(eviction)
        return True

    def _show(self, show: Show) -> bool:
        job, held = show.job, show.growth.total if any(show.growth.each) else {}
        self._cluster.dequeue(job)
        self._cluster.enqueue(replace(job, spec=job.spec._replace(gated=False, held=frozen(held))))
        self._plan.decisions.append(show)
        return True


def _eviction(job: Job, found: Clearance | None) -> Evict | None:
    if not found or not (found.victims or found.awaited):
        return None
    return Evict(job, found.slots, found.victims, found.awaited)


def _opened(cluster: Cluster, reservations: Iterable[Reservation]) -> AbstractContextManager[None]:
    return cluster.room.without([slot for reservation in reservations for slot in reservation.slots])


import os

PASSED = os.environ.get("PASSED", "1") == "1"
TAKEBACK = os.environ.get("TAKEBACK", "1") == "1"
