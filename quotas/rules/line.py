"""The line: who gets freed quota, and for how long it waits for them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from quotas.rules.admission import check_quota, demand_on, limits_on
from quotas.rules.amounts import ANY, Amounts, covers, widest
from quotas.rules.demand import Requests
from quotas.rules.layout import Layout, NodeClass
from quotas.rules.refusals import Refusal
from quotas.rules.rulebook import Rulebook
from quotas.rules.selectors import NodeTerms, terms_allow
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


def options_among(
    layout: Layout,
    namespace: str,
    requests: Requests,
    terms: NodeTerms,
    nodes: Mapping[NodeClass | None, Iterable[str]],
    free: Mapping[str, Amounts],
) -> Iterator[Amounts]:
    """The demands that the scheduler could offer this pod on those nodes, as far as the portal can tell."""
    requests = layout.rulebook.gpu_requests(requests)
    for node_class, names in nodes.items():
        demand = demand_on(layout, namespace, requests, node_class)
        if not isinstance(demand, Refusal) and any(
            covers(free[name], demand) and terms_allow(terms, name, layout.nodes[name].labels) for name in names
        ):
            yield demand
