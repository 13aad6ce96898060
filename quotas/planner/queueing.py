"""The queue: who gets freed quota, and for how long it waits for them."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import product
from typing import NamedTuple, Self

from quotas.planner.admission import check_quota, demand_on
from quotas.planner.amounts import ANY, Amounts, widest
from quotas.planner.demand import Requests
from quotas.planner.guarantees import Standing
from quotas.planner.limits import ceilings
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.refusals import Code, Refusal
from quotas.planner.selectors import NodeTerms
from quotas.planner.snapshot import NodeClass, Snapshot
from quotas.planner.usage import Usage

QUIET_PATIENCE = timedelta(seconds=2)
SCHEDULER_BACKOFF = timedelta(seconds=10)
RETRY_TIME_PER_POD = timedelta(milliseconds=20)  # at the scheduler's default client rate
LONGEST_RETRY_PASS = timedelta(seconds=60)
SMALLEST_SAMPLE = 100
MAX_RESAMPLES = 20


class Purpose(StrEnum):
    """What a reservation is for."""

    NONE = ""
    TURN = "turn"  # the pod fits and is being woken
    PROMISED = "promised"  # a turn that lasts, since its gang has started or borrowers were evicted for it
    KEPT = "kept"  # the pod has waited long, and room builds up for it
    PREEMPTION = "preemption"  # the scheduler's victims are making way for it
    RECLAIM = "reclaim"  # borrowers are making way for it


DUE = (Purpose.TURN, Purpose.PROMISED)
_COUNTED = (*DUE, Purpose.PREEMPTION, Purpose.RECLAIM)  # in a team's standing


class Waiter(NamedTuple):
    """A pod or, with the demands of its members added up, a gang."""

    team: str
    options: list[Amounts]
    priority: int = 0
    demoted: bool = False
    protected: bool = False
    queued_at: datetime = datetime.min.replace(tzinfo=UTC)
    serial: int = 0  # breaks ties, since Kubernetes cuts its times to seconds
    uid: str = ""
    purpose: str = Purpose.NONE
    reserved: Amounts = {}


class Queue(NamedTuple):
    """Waiters that differ only in age, the eldest first. Most get nothing, which `eldest` shows without a read."""

    eldest: Waiter  # its UID may be missing
    members: Iterator[Waiter]

    @classmethod
    def of(cls, *members: Waiter) -> Self:
        return cls(members[0], iter(members))


class Rank(NamedTuple):
    demoted: bool
    borrows: bool
    team_borrowed: int
    urgency: int
    queued_at: datetime
    serial: int


class Order:
    """By guarantee, then by which team has borrowed least, then by priority and age."""

    def __init__(
        self, policy_index: PolicyIndex, usage: Usage, waiters: Iterable[Waiter], starved_before: datetime
    ) -> None:
        self._policy_index, self.standing = policy_index, Standing(policy_index, usage.used, usage.reserved)
        self._first_starved: dict[str, tuple[int, datetime, int]] = {}
        for waiter in (waiter for waiter in waiters if waiter.queued_at <= starved_before and not waiter.demoted):
            if _reachable(policy_index, waiter) and not self._is_within(waiter):
                place = _place_in_team(waiter)
                self._first_starved[waiter.team] = min(place, self._first_starved.get(waiter.team, place))

    def rank(self, waiter: Waiter) -> Rank:
        place = _place_in_team(waiter)
        # Small pods would otherwise pass a starved one of their team for ever, each on the strength of the guarantee.
        behind_starved = self._first_starved.get(waiter.team, place) < place
        within = not behind_starved and self._is_within(waiter)
        return Rank(waiter.demoted, not within, self.standing.borrowed(waiter.team), *place)

    def ranks_in_turn(self, waiters: Iterable[Waiter]) -> dict[str, Rank]:
        """By UID, each one's rank once those before it in its team have been served. It uses up this order."""
        ranks: dict[str, Rank] = {}
        demands: dict[str, Amounts] = {}
        in_teams = sorted(waiters, key=_place_in_team)
        for demoted, may_borrow in product((False, True), repeat=2):
            borrowing = set()  # a kind that has come to borrow stays so, since use only grows here
            for waiter in (waiter for waiter in in_teams if waiter.demoted == demoted and waiter.uid not in ranks):
                kind = repr((waiter.team, waiter.options, waiter.protected))
                if kind in borrowing or ((rank := self.rank(waiter)).borrows and not may_borrow):
                    borrowing.add(kind)
                    continue
                if kind not in demands:
                    demands[kind] = widest(_reachable(self._policy_index, waiter))
                ranks[waiter.uid] = rank
                self.standing.add(waiter.team, {} if waiter.purpose in _COUNTED else demands[kind])
        return ranks

    def _is_within(self, waiter: Waiter) -> bool:
        return any(self.standing.is_within(waiter.team, option) for option in waiter.options)


def _reachable(policy_index: PolicyIndex, waiter: Waiter) -> list[Amounts]:
    """The options that its limits could ever hold."""
    return [
        o for o in waiter.options if not check_quota(policy_index, Usage(), waiter.team, o, {}, {}, waiter.protected)
    ]


def _place_in_team(waiter: Waiter) -> tuple[int, datetime, int]:
    return -waiter.priority, waiter.queued_at, waiter.serial


def without_kept(policy_index: PolicyIndex, usage: Usage, waiters: Iterable[Waiter]) -> Usage:
    """Kept room is shared out afresh, so that it never blocks a pod that stands before its owner."""
    usage = usage.copy()
    for waiter in waiters:
        if waiter.purpose == Purpose.KEPT:
            usage.reserve(policy_index.chain(waiter.team), waiter.reserved, -1, protected=waiter.protected)
    return usage


def serve(
    policy_index: PolicyIndex, usage: Usage, queues: Sequence[Queue], starved_before: datetime
) -> Iterator[tuple[Waiter, Purpose, Amounts]]:
    """The reservations that should change. A waiter that has one must be in a queue of its own."""
    usage = without_kept(policy_index, usage, (queue.eldest for queue in queues))
    queues = [
        queue
        for queue in queues
        if queue.eldest.purpose or _share(policy_index, usage, queue.eldest, starved_before)[0]
    ]
    if not queues:
        return
    order = Order(policy_index, usage, (queue.eldest for queue in queues), starved_before)
    heap = [(order.rank(queue.eldest), index, queue.eldest, False) for index, queue in enumerate(queues)]
    heapq.heapify(heap)
    while heap:
        rank, index, waiter, is_read = heapq.heappop(heap)
        if (now := order.rank(waiter)) > rank:  # its team was served meanwhile
            heapq.heappush(heap, (now, index, waiter, is_read))
            continue
        purpose, amounts = _share(policy_index, usage, waiter, starved_before)
        preempts = waiter.purpose == Purpose.PREEMPTION
        if (preempts and purpose != Purpose.TURN) or not (purpose or waiter.purpose):
            continue  # room only shrinks along the queue, so those behind it get nothing either
        waiter = waiter if is_read else next(queues[index].members)
        for given, sign in ((waiter.reserved if preempts else {}, -1), (amounts, 1)):
            usage.reserve(policy_index.chain(waiter.team), given, sign, protected=waiter.protected)
            order.standing.add(waiter.team, given, sign)
        if (purpose, amounts) != (waiter.purpose, waiter.reserved):
            yield waiter, purpose, amounts
        if following := next(queues[index].members, None):
            heapq.heappush(heap, (order.rank(following), index, following, True))


def _share(
    policy_index: PolicyIndex, usage: Usage, waiter: Waiter, starved_before: datetime
) -> tuple[Purpose, Amounts]:
    if policy_index.observes(waiter.team):
        return Purpose.TURN, {}  # refused before the mode changed
    own = waiter.reserved if waiter.purpose == Purpose.PREEMPTION else {}
    answers = [(o, check_quota(policy_index, usage, waiter.team, o, {}, own, waiter.protected)) for o in waiter.options]
    if fitting := [option for option, refusal in answers if refusal is None]:
        return Purpose.TURN, widest(fitting)
    reachable = [option for option, refusal in answers if refusal and refusal.code == Code.QUOTA_FULL]
    if reachable and waiter.queued_at <= starved_before:
        room, option = max(
            ((_room_towards(policy_index, usage, waiter.team, option), option) for option in reachable),
            key=lambda pair: pair[0] - pair[1][ANY],
        )
        if room:
            return Purpose.KEPT, {model: min(amount, room) for model, amount in option.items()}
    return Purpose.NONE, {}


def _room_towards(policy_index: PolicyIndex, usage: Usage, team: str, demand: Amounts) -> int:
    """Only what the tightest quota has free is kept, so a full team does not idle its parent's GPUs."""
    return min(row.free for row in ceilings(policy_index, usage, team, demand) if row.short)


def turn_ends(woken_at: datetime, last_tried_at: datetime, waiting: int) -> datetime:
    """When a woken pod that takes no hold is passed over.

    `last_tried_at` is the latest time at which the scheduler may have begun to retry its waiting pods.
    """
    busy_for = SCHEDULER_BACKOFF + min(waiting * RETRY_TIME_PER_POD, LONGEST_RETRY_PASS)
    return max(woken_at, min(last_tried_at, woken_at) + busy_for) + QUIET_PATIENCE


def deserves_another_sample(missed_turns: int, offered: int, cluster_size: int) -> bool:
    """A pod that was refused on a sample of the nodes may pass on the next, so it is woken again, up to a point."""
    return missed_turns < MAX_RESAMPLES and looks_sampled(offered, cluster_size)


def looks_sampled(offered: int, cluster_size: int) -> bool:
    """Is this a number at which the scheduler stops looking for feasible nodes?"""
    sizes = (max(SMALLEST_SAMPLE, cluster_size * percentage // 100) for percentage in range(1, 100))
    return SMALLEST_SAMPLE <= offered < cluster_size and offered in sizes


class Openings:
    """What the scheduler could offer a pod on some nodes, as far as the portal can tell."""

    def __init__(self, snapshot: Snapshot, capacity: Mapping[str, Amounts], free: Mapping[str, Amounts]) -> None:
        self._snapshot, self._capacity, self._free = snapshot, capacity, free
        self._classes: dict[str, set[NodeClass]] = {}

    def options(self, namespace: str, requests: Requests, terms: NodeTerms, *, by_evicting: bool) -> list[Amounts]:
        requests = self._snapshot.policy_index.gpu_requests(requests)
        shape = repr((requests, terms, by_evicting))
        if shape not in self._classes:  # the search of the nodes is the same for every team
            self._classes[shape] = self._with_room(requests, terms, self._capacity if by_evicting else self._free)
        demands = (demand_on(self._snapshot, namespace, requests, node_class) for node_class in self._classes[shape])
        return [demand for demand in demands if not isinstance(demand, Refusal)]

    def _with_room(self, requests: Requests, terms: NodeTerms, room: Mapping[str, Amounts]) -> set[NodeClass]:
        found = set()
        for names in self._snapshot.matching(terms):
            node_class = self._snapshot.class_of[names[0]]
            demand = None if node_class in found else node_class.demand(requests)
            if demand is not None and any(_has_room(room[name], demand) for name in names if name in room):
                found.add(node_class)
        return found


def _has_room(free: Amounts, demand: Amounts) -> bool:
    """The demand of a claim is for whichever of a node's models it gets, so only the total is certain."""
    return sum(free.get(model, 0) for model in demand) >= demand.get(ANY, 0)
