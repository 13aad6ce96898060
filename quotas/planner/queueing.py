"""The order of the one queue, in which jobs wait for quota and for nodes alike."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from quotas.planner.amounts import Amounts
from quotas.planner.cluster import Cluster, Queue, Team
from quotas.planner.guarantees import Standing
from quotas.planner.jobs import Job, Place, added
from quotas.planner.ways import Way


class Tier(IntEnum):
    UNDER_WAY = 0  # the rest of its gang runs, or evictions are making room for it
    GUARANTEED_AND_RESERVED = 1
    GUARANTEED = 2
    RESERVED = 3
    BORROWING = 4
    DEMOTED = 5


class Rank(NamedTuple):
    """Lower goes first."""

    tier: Tier
    among_teams: float  # the age of its reservation, or what its team has borrowed
    place: Place


class Order:
    """By guarantee, then by which team has borrowed least, then by priority and age.

    A job with a reservation goes before others of its kind, so that it keeps what has built up for it.
    """

    def __init__(self, cluster: Cluster, now: float, queues: Iterable[Queue]) -> None:
        self._cluster, self._now = cluster, now
        self._borrowed: dict[Team, tuple[int, int]] = {}
        self._first_starved: dict[Team, tuple[Job, Queue]] = {}  # of those that are not within the guarantee
        self._claims: dict[Job, tuple[int, Amounts]] = {}
        self.next_starves_at = math.inf
        for queue in queues:
            for job in (*queue.reserved, *queue.jobs[:1]) if queue.prospects.ways and not queue.spec.demoted else ():
                if not self.is_starved(job):
                    self.next_starves_at = min(self.next_starves_at, starves_at(cluster, job))
                    continue
                first = self._first_starved.get(queue.team)
                if (first is None or job.place < first[0].place) and not self._is_within(queue):
                    self._first_starved[queue.team] = job, queue

    def is_starved(self, job: Job) -> bool:
        return starves_at(self._cluster, job) <= self._now

    def rank(self, job: Job, queue: Queue) -> Rank:
        reservation, team = self._cluster.reservations.get(job), queue.team
        if job.spec.completes or (reservation and reservation.firm):
            return Rank(Tier.UNDER_WAY, reservation.since if reservation else job.queued, job.place)
        if job.spec.demoted:
            return Rank(Tier.DEMOTED, 0, job.place)
        # Small pods would otherwise pass a starved one of their team for ever, each on the strength of the guarantee.
        first = self._first_starved.get(team)
        if first and first[0] is job:
            guaranteed = bool(self.guaranteed_ways(job, queue, queue.prospects.ways))
        else:
            guaranteed = not (first and first[0].place < job.place) and self._is_within(queue)
        if reservation and not _is_outranked_in_team(job, queue):
            return Rank(Tier.GUARANTEED_AND_RESERVED if guaranteed else Tier.RESERVED, reservation.since, job.place)
        if (known := self._borrowed.get(team)) is None or known[0] != team.changes:
            known = self._borrowed[team] = team.changes, self._cluster.standing.borrowed(team.name)
        return Rank(Tier.GUARANTEED if guaranteed else Tier.BORROWING, known[1], job.place)

    def guaranteed_ways(self, job: Job, queue: Queue, ways: Iterable[Way]) -> list[Way]:
        """A team's guarantee is kept for its first starved job that it can hold. Pods that passed that job borrow."""
        standing, team, first = self._cluster.standing, queue.team, self._first_starved.get(queue.team)
        if not first or job.place < first[0].place or not first[1].prospects.fits_guarantee:
            return [way for way in ways if standing.is_within(team.name, way.total)] if self._is_within(queue) else []
        if job is not first[0]:
            return []
        if (known := self._claims.get(job)) is None or known[0] != team.changes:
            known = self._claims[job] = team.changes, passed_by(self._cluster, job, job.queued)
        return [way for way in ways if is_within(standing, team.name, way.total, known[1])]

    def _is_within(self, queue: Queue) -> bool:
        team = queue.team
        if queue.guaranteed[0] != team.changes:
            totals = (way.total for way in queue.prospects.ways)
            queue.guaranteed = team.changes, any(self._cluster.standing.is_within(team.name, t) for t in totals)
        return queue.guaranteed[1]


def passed_by(cluster: Cluster, job: Job, since: float) -> Amounts:
    """What its team's later jobs have taken since then."""
    runs = cluster.teams[job.spec.team].runs
    later = (run for run in runs if run.place > job.place and run.started >= since)
    return added((run.amounts, 1) for run in later if run not in cluster.leaving and not run.stopping)


def is_within(standing: Standing, team: str, demand: Amounts, without: Amounts) -> bool:
    standing.add(team, without, -1)
    within = standing.is_within(team, demand)
    standing.add(team, without)
    return within


def in_order(cluster: Cluster, now: float) -> list[Job]:
    """Every job that could ever start, in the order in which room that grows bit by bit would go to them."""
    queues = [queue for tree in cluster.trees.values() for queue in tree.queues if queue.prospects.ways]
    ranks: dict[Job, Rank] = {}
    by_team: dict[Team, list[tuple[Job, Queue]]] = {}
    for queue in queues:
        by_team.setdefault(queue.team, []).extend((job, queue) for job in (*queue.reserved, *queue.jobs))
    order = Order(cluster, now, queues)
    for team, jobs in by_team.items():
        counted: list[Amounts] = []
        jobs.sort(key=lambda pair: pair[0].place)
        for tiers in ((Tier.UNDER_WAY, Tier.GUARANTEED_AND_RESERVED), (Tier.GUARANTEED,), (Tier.RESERVED,), Tier):
            for job, queue in jobs:
                if job not in ranks and (rank := order.rank(job, queue)).tier in tiers:
                    ranks[job] = rank
                    is_counted = job in cluster.reservations and cluster.reservations[job].firm
                    counted.append({} if is_counted else queue.prospects.ways[0].total)
                    cluster.standing.add(team.name, counted[-1])
                    team.changes += 1
        cluster.standing.add(team.name, added((amounts, 1) for amounts in counted), -1)
        team.changes += 1
    return sorted(ranks, key=ranks.__getitem__)


def starves_at(cluster: Cluster, job: Job) -> float:
    """A running gang cannot wait for its missing pods at all."""
    since = job.queued if job.starves_from is None else job.starves_from
    return -math.inf if job.spec.completes else since + cluster.starvation


def _is_outranked_in_team(job: Job, queue: Queue) -> bool:
    """By a job of higher priority that wants the same nodes. That one must not gain from this one's reservation."""
    return any(
        other.team is queue.team
        and other.spec.priority > job.spec.priority
        and not other.prospects.reach.isdisjoint(queue.prospects.reach)
        for other in queue.team.tree.queues
    )
