"""The planner: for each waiting job, start here, evict these and then start, keep this room, or wait.

The gate, the filter, reclaim, expected start and the replay all act on what `plan` decides.
"""

import heapq
import math
from bisect import bisect_right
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
from quotas.planner.jobs import Job, Reservation, Run, Slot, frozen, size_of, total_of
from quotas.planner.limits import most_free
from quotas.planner.prospects import Growth
from quotas.planner.queueing import Order, Rank, Tier
from quotas.planner.refusals import Code, Refusal, main_refusal
from quotas.planner.snapshot import NodeClass
from quotas.planner.topology import Search
from quotas.planner.victims import Candidates, Clearance, Clearing
from quotas.planner.ways import Way

MOST_EVICTIONS = 25
PATIENCE = 6  # starvation times for which a borrower gives way to a guarantee, or to teams that have borrowed less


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
    trees = [tree for tree in cluster.trees.values() if tree.queues]
    if all(tree.settled_until > now for tree in trees):
        return Plan(again_at=min((tree.settled_until for tree in trees), default=math.inf))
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


def company(cluster: Cluster, borrows: bool, node: str) -> int:
    """Lower is better. Borrowers go beside borrowers, so that one guaranteed pod does not bar a node from reclaim."""
    here = cluster.on_node.get(node, {})
    return sum(size_of(slots) for run, slots in here.items() if bool(cluster.standing.borrowed(run.team)) != borrows)


class _Round:
    """Once through the queue, in order."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster, self._now, self._plan = cluster, now, Plan()
        self._trees = [tree for tree in cluster.trees.values() if tree.queues and tree.settled_until <= now]
        self._unsettled: set[Tree] = set()
        # The reservations of jobs whose turn is yet to come. Their quota is shared out afresh.
        self._later: dict[Job, Reservation] = {}
        self._keeping: list[tuple[Team, frozenset[NodeClass]]] = []  # who has had room kept in this round
        self._started: set[Run] = set()
        self._evictions = 0
        self._took_reserved_room = False
        self._start_the_cleared()
        self._order = Order(cluster, now, (queue for tree in self._trees for queue in tree.queues))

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

    def _start_the_cleared(self) -> None:
        """Each on its own nodes, the eldest first. A later one, whose victims still run, must not stand in its way."""
        cluster = self._cluster
        firm = [(job, it) for job, it in cluster.reservations.items() if it.firm]
        for job, reservation in firm:
            cluster.set_aside(job, reservation, -1)
        for job, reservation in sorted(firm, key=lambda pair: (pair[1].since, pair[0].place)):
            queue, slots = cluster.queue_of[job], None
            if not any(cluster.room.lacks(slot.node, slot.takes) for slot in reservation.slots):
                ways = [way for way in queue.prospects.ways if self._has_quota(job, queue.team, way.least)]
                slots = self._find(job, queue, ways, {slot.node for slot in reservation.slots})
            cluster.set_aside(job, reservation, 1)
            if slots:
                self._start(job, slots)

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
        cluster, spec, team, prospects = self._cluster, job.spec, queue.team, queue.prospects
        is_bounded = team.is_limited or spec.protected
        ways = (
            [way for way in prospects.ways if self._has_quota(job, team, way.least)] if is_bounded else prospects.ways
        )
        reclaims = cluster.settings.reclaim and prospects.fits_guarantee and job.may_evict and not team.observes
        if ways or (reclaims and len(team.chain) > 1):
            self._unsettled.add(team.tree)
        ahead = self._passable(job, queue, rank) if self._later and (ways or reclaims) else []
        if ways and (slots := self._free_slots(job, queue, ways, old, ahead)):
            return slots
        self._plan.lacks_nodes |= bool(ways)
        if old and old.firm:
            return old
        if reclaims and (owed := self._order.guaranteed_ways(job, queue, self._short_at_most(job, queue, ways))):
            if found := self._reclaim(job, queue, owed, ways, ahead):
                return found
        if ways and spec.priority > cluster.lowest_priority and spec.preempts and job.may_evict and not team.observes:
            if found := self._preempt(job, queue, ways, ahead):
                return found
        for growth in prospects.growth:
            if not self._refusal(job, team, growth.total):
                return Show(job, growth)
        if team.observes or spec.demoted or not self._order.is_starved(job):
            return None
        if ways:
            return self._keep_room(job, queue, rank, ways, old)
        amounts = reserving.quota_towards(
            cluster, team.name, (way.total for way in self._short_at_most(job, queue, ()))
        )
        return Reservation(amounts, (), old.since if old else self._now) if amounts else None

    def _has_quota(self, job: Job, team: Team, demand: Amounts) -> bool:
        """For the demand of one of its ways, which its rows could hold."""
        if job.spec.protected or job.spec.held or team.observes or team.name in self._cluster.policy_index.blocks:
            return not self._refusal(job, team, demand)
        return most_free(self._cluster.policy_index, self._cluster.usage, team.name, demand) is None

    def _short_at_most(self, job: Job, queue: Queue, with_quota: Collection[Way]) -> list[Way]:
        """The ways that nothing bars but what others use of a quota."""
        ways, team = queue.prospects.ways, queue.team
        if not job.spec.protected and team.name not in self._cluster.policy_index.blocks:
            return ways
        answers = ((way, None if way in with_quota else self._refusal(job, team, way.least)) for way in ways)
        return [way for way, refusal in answers if not refusal or refusal.code == Code.QUOTA_FULL]

    def _refusal(self, job: Job, team: Team, demand: Amounts) -> Refusal | None:
        spec, cluster = job.spec, self._cluster
        if team.observes:
            return None
        return check_quota(cluster.policy_index, cluster.usage, team.name, demand, dict(spec.held), {}, spec.protected)

    def _passable(self, job: Job, queue: Queue, rank: Rank) -> list[Reservation]:
        """The reservations whose room the job may take, since it stands before them by right."""
        if not self._later:
            return []
        is_senior = rank.tier in (Tier.UNDER_WAY, Tier.GUARANTEED_AND_RESERVED, Tier.RESERVED) or (
            rank.tier == Tier.GUARANTEED and self._order.is_starved(job)
        )
        # A guarantee goes before a borrower's reservation, but not for ever, or that job might never get its room.
        yields_since = self._now - PATIENCE * self._cluster.starvation if rank.tier == Tier.GUARANTEED else math.inf
        return [
            it
            for other, it in self._later.items()
            if it.slots
            and (
                is_senior or (job.place < other.place if other.spec.team == job.spec.team else it.since > yields_since)
            )
        ]

    def _free_slots(
        self, job: Job, queue: Queue, ways: list[Way], old: Reservation | None, ahead: list[Reservation]
    ) -> list[Slot] | None:
        cluster = self._cluster
        if not cluster.room.total_free and not ahead and job.spec.max_run is None:
            return None
        if old and old.slots and (slots := self._find(job, queue, ways, {slot.node for slot in old.slots})):
            return slots
        if slots := self._find(job, queue, ways):
            return slots
        if others := [it for it in reserving.backfillable(cluster, job.spec.max_run, self._now) if it is not old]:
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
            if cluster.settings.reclaim:
                search.liking = partial(company, cluster, not cluster.standing.is_within(team.name, way.total))
            if (slots := search.find(way)) and not (way.mixed and self._refusal(job, team, total_of(slots))):
                return slots
        return None

    def _reclaim(
        self, job: Job, queue: Queue, owed: list[Way], with_quota: list[Way], ahead: list[Reservation]
    ) -> list[Slot] | Evict | None:
        """Room that is kept for a borrower is taken last, or that job might never get it all."""
        cluster, team = self._cluster, queue.team.name
        if self._has_evicted_enough():
            return None
        self._note_ripening(queue.team)
        clearing = Clearing(cluster, job, self._now, victims.borrowers(cluster, team, self._now, self._started))
        with _opened(cluster, ahead):
            found = clearing.cheapest(search_for(cluster, job), owed)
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
        if self._has_evicted_enough():
            return None
        is_owed = bool(self._order.guaranteed_ways(job, queue, ways))

        def is_spare(run: Run) -> bool:
            return is_owed or run.team == team.name or victims.is_borrowed(cluster, team.name, run)

        def may_preempt(run: Run) -> bool:
            return not run.is_gang and run not in self._started and (run.team == team.name or not run.protected)

        def may_evict(run: Run) -> bool:
            is_enforced = not cluster.teams[run.team].observes
            return is_enforced and run not in self._started and victims.may_go(cluster, run, self._now)

        lower = (it.name for it in cluster.teams.values() if any(key[0] < job.spec.priority for key in it.alike))
        most = {name: cluster.running.used(name) for name in lower}
        if not is_owed:
            most = {name: used if name == team.name else cluster.running.borrowed(name) for name, used in most.items()}
        tries = [may_preempt] * (job.spec.size == 1 or not reclaims) + [may_evict] * reclaims
        with _opened(cluster, ahead):
            for allows in tries if any(most.values()) else ():
                clearing = Clearing(cluster, job, self._now, Candidates(most, job.spec.priority, allows, is_spare))
                if eviction := _eviction(job, clearing.cheapest(search_for(cluster, job), ways)):
                    self._took_reserved_room |= bool(ahead)
                    return eviction._replace(by_priority=True, by_scheduler=allows is may_preempt)
        return None

    def _has_evicted_enough(self) -> bool:
        """For one round, which holds the ledger's lock. The next follows at once."""
        if self._evictions >= MOST_EVICTIONS:
            self._plan.again_at = self._now
        return self._evictions >= MOST_EVICTIONS

    def _keep_room(
        self, job: Job, queue: Queue, rank: Rank, ways: list[Way], old: Reservation | None
    ) -> Reservation | None:
        """For one job at a time on the same nodes, since room that builds up stands idle.

        A job within a guarantee gets it besides, and so does one whose team has started nothing for long.
        """
        cluster, now, team, reach = self._cluster, self._now, queue.team, queue.prospects.reach
        rivals = [other for other, theirs in self._keeping if not reach.isdisjoint(theirs)]
        is_passed_over = max(team.last_start, job.queued) <= now - PATIENCE * cluster.starvation
        if rank.tier != Tier.UNDER_WAY and (
            team in rivals or (rivals and not (old or rank.tier < Tier.RESERVED or is_passed_over))
        ):
            return None
        if not old and not cluster.room.total_free and not is_passed_over and rank.tier:
            return None  # there is nothing to keep yet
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
            return Reservation({}, (), since)  # its rank gets it the first room that frees up
        if old and old.slots and not reserving.is_due_for_review(cluster, old, now) and not self._took_reserved_room:
            kept = {slot.node for slot in old.slots}
            search = search_for(cluster, job)
            roomy = {slot.node for way in ways for slot in search.some(way.parts[0], way.parts[0].copies, ())}
            if roomy <= kept and any(covers(way.total, total_of(old.slots)) for way in ways):
                return old._replace(amounts={})
            among = kept | roomy
        for nodes in (among, None) if among else (None,):
            search = search_for(cluster, job, nodes)
            found = (reserving.soonest(cluster, search, way, now) for way in ways)
            if best := min(filter(None, found), key=lambda kept: kept[:2], default=None):
                return Reservation({}, best.slots, since, old.chosen_at if old and nodes else now)
        return None

    def _note_ripening(self, team: Team) -> None:
        if least := self._cluster.settings.min_run_seconds:
            for runs in (runs for it in self._cluster.teams.values() if it is not team for runs in it.alike.values()):
                for run in runs[bisect_right(runs, self._now - least, key=lambda run: run.started) :][:1]:
                    self._plan.again_at = min(
                        self._plan.again_at, max(run.started + least, math.nextafter(self._now, math.inf))
                    )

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
        self._evictions += 1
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
