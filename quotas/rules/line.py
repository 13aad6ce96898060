"""The line: who gets freed quota, and for how long it waits for them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from quotas.rules.admission import check_quota, demand_on, limits_on
from quotas.rules.amounts import ANY, Amounts, widest
from quotas.rules.demand import Requests
from quotas.rules.layout import Layout, NodeClass
from quotas.rules.refusals import Refusal
from quotas.rules.rulebook import Rulebook
from quotas.rules.selectors import NodeTerms
from quotas.rules.usage import Usage, count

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
    KEPT = "kept"  # the pod has waited long, and room builds up for it
    PREEMPTION = "preemption"  # victims are making way for it


@dataclass(frozen=True, slots=True)
class Waiter:
    uid: str
    team: str
    options: list[Amounts]
    queued_at: datetime
    purpose: str
    reserved: Amounts


def serve(
    rulebook: Rulebook, usage: Usage, line: list[Waiter], starved_before: datetime
) -> Iterator[tuple[Waiter, Purpose, Amounts]]:
    """The reservations that should change, given the line in its order."""
    usage = usage.copy()
    # Kept room is shared out afresh, so that it never blocks a pod that stands before its owner.
    for waiter in line:
        if waiter.purpose == Purpose.KEPT:
            count(usage.reserved, rulebook.chain(waiter.team), waiter.reserved, -1)
    hopeless: set[tuple[str, str, bool]] = set()  # room only shrinks along the line
    for waiter in line:
        if waiter.purpose == Purpose.TURN:
            continue
        own = waiter.reserved if waiter.purpose == Purpose.PREEMPTION else {}
        starved = waiter.queued_at <= starved_before
        shape = (waiter.team, repr(waiter.options), starved)
        purpose, amounts = Purpose.NONE, Amounts()
        if own or shape not in hopeless:
            purpose, amounts = _share(rulebook, usage, waiter, own, starved)
        if purpose == Purpose.NONE:
            hopeless.add(shape)
        if own and purpose != Purpose.TURN:
            continue
        count(usage.reserved, rulebook.chain(waiter.team), own, -1)
        count(usage.reserved, rulebook.chain(waiter.team), amounts)
        if (purpose, amounts) != (waiter.purpose, waiter.reserved):
            yield waiter, purpose, amounts


def hopeful_teams(rulebook: Rulebook, usage: Usage, kinds: list[Waiter], starved_before: datetime) -> set[str]:
    """The teams that `serve` may change something for, given the eldest waiter of each kind."""
    if any(waiter.purpose in (Purpose.KEPT, Purpose.PREEMPTION) for waiter in kinds):
        return {waiter.team for waiter in kinds}  # that room may pass to any of them
    return {
        waiter.team
        for waiter in kinds
        if not waiter.purpose and _share(rulebook, usage, waiter, {}, waiter.queued_at <= starved_before)[0]
    }


def _share(rulebook: Rulebook, usage: Usage, waiter: Waiter, own: Amounts, starved: bool) -> tuple[Purpose, Amounts]:
    if rulebook.observes(waiter.team):
        return Purpose.TURN, {}  # refused before the mode changed
    answers = [(option, check_quota(rulebook, usage, waiter.team, option, {}, own)) for option in waiter.options]
    if fitting := [option for option, refusal in answers if refusal is None]:
        return Purpose.TURN, widest(fitting)
    if starved and (reachable := [option for option, refusal in answers if refusal and not refusal.code.permanent]):
        room, option = max(
            ((_room_towards(rulebook, usage, waiter.team, option), option) for option in reachable),
            key=lambda pair: pair[0] - pair[1][ANY],
        )
        if room:
            return Purpose.KEPT, {model: min(amount, room) for model, amount in option.items()}
    return Purpose.NONE, {}


def _room_towards(rulebook: Rulebook, usage: Usage, team: str, demand: Amounts) -> int:
    """Only what the tightest quota has free is kept, so a full team does not idle its parent's GPUs."""
    rooms = [(limit - usage.taken(row), demand[row[1]]) for row, limit in limits_on(rulebook, team, demand)]
    return max(0, min(room for room, needed in rooms if room < needed))


def turn_ends(woken_at: datetime, last_tried_at: datetime, waiting: int) -> datetime:
    """When a woken pod that takes no hold is passed over.

    `last_tried_at` is the latest time at which the scheduler may have begun to retry its waiting pods.
    """
    busy_for = SCHEDULER_BACKOFF + min(waiting * RETRY_TIME_PER_POD, LONGEST_RETRY_PASS)
    return max(woken_at, min(last_tried_at, woken_at) + busy_for) + QUIET_PATIENCE


def looks_sampled(offered: int, cluster_size: int) -> bool:
    """Is this a number at which the scheduler stops looking for feasible nodes?"""
    sizes = (max(SMALLEST_SAMPLE, cluster_size * percentage // 100) for percentage in range(1, 100))
    return SMALLEST_SAMPLE <= offered < cluster_size and offered in sizes


class Openings:
    """What the scheduler could offer a pod on some nodes, as far as the portal can tell."""

    def __init__(self, layout: Layout, capacity: Mapping[str, Amounts], free: Mapping[str, Amounts]) -> None:
        self._layout, self._capacity, self._free = layout, capacity, free
        self._classes: dict[str, set[NodeClass]] = {}

    def options(self, namespace: str, requests: Requests, terms: NodeTerms, *, by_evicting: bool) -> list[Amounts]:
        requests = self._layout.rulebook.gpu_requests(requests)
        shape = repr((requests, terms, by_evicting))
        if shape not in self._classes:  # the search of the nodes is the same for every team
            self._classes[shape] = self._with_room(requests, terms, self._capacity if by_evicting else self._free)
        demands = (demand_on(self._layout, namespace, requests, node_class) for node_class in self._classes[shape])
        return [demand for demand in demands if not isinstance(demand, Refusal)]

    def _with_room(self, requests: Requests, terms: NodeTerms, room: Mapping[str, Amounts]) -> set[NodeClass]:
        found = set()
        for names in self._layout.matching(terms):
            node_class = self._layout.class_of[names[0]]
            demand = None if node_class in found else node_class.demand(requests)
            if demand is not None and any(_has_room(room[name], demand) for name in names if name in room):
                found.add(node_class)
        return found


def _has_room(free: Amounts, demand: Amounts) -> bool:
    """The demand of a claim is for whichever of a node's models it gets, so only the total is certain."""
    return sum(free.get(model, 0) for model in demand) >= demand.get(ANY, 0)
