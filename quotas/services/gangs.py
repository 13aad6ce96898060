"""Gangs in the ledger. One member stands in line for all, and shares out what is reserved for it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Max, Min

from quotas.models import Workload
from quotas.models.ledger import State, WorkloadQuerySet
from quotas.models.prepared import Select
from quotas.rules import gangs, gate
from quotas.rules.admission import check_quota
from quotas.rules.amounts import Amounts
from quotas.rules.line import Purpose
from quotas.rules.policy import Settings
from quotas.rules.refusals import Code, Refusal, main_refusal
from quotas.rules.usage import Usage
from quotas.services import state
from quotas.services.book import Book

Key = tuple[str, str]
"""A namespace and a gang in it."""

_AWAITING = Workload.objects.filter(awaits_gang=True, state=State.WAITING).values_list("namespace", "gang").distinct()
_AWAITED, _OF_UNKNOWN_SIZE = Select(_AWAITING.all), Select(lambda: _AWAITING.filter(gang_size=None))


class Unready(NamedTuple):
    namespace: str
    name: str
    present: int
    waited: timedelta
    is_sized: bool  # and only lacks members


def members(book: Book, keys: Iterable[Key]) -> dict[Key, list[Workload]]:
    keys = set(keys)
    return {key: gang for key, gang in grouped(book.load(live_members(keys))).items() if key in keys} if keys else {}


def live_members(keys: Collection[Key]) -> WorkloadQuerySet:
    """Of these gangs at least, the eldest first. A pod that is being stopped is no member."""
    rows = Workload.objects.live().exclude(gang="").filter(deadline=None).order_by("created_at", "id")
    return rows.filter(namespace__in={key[0] for key in keys}, gang__in={key[1] for key in keys})


def grouped(pods: Iterable[Workload]) -> dict[Key, list[Workload]]:
    found = defaultdict(list)
    for pod in pods:
        found[pod.namespace, pod.gang].append(pod)
    return found


def unready(*, also_incomplete: bool) -> list[Unready]:
    """Gangs whose size must be read. One that lacks members may have shrunk, or have members that need no quota."""
    if not (keys := set(_AWAITED() if also_incomplete else _OF_UNKNOWN_SIZE())):
        return []
    now, counted = state.now(), live_members(keys).order_by().values_list("namespace", "gang")
    return [
        Unready(namespace, gang, present, now - since, known == present)
        for namespace, gang, present, known, size, since in counted.annotate(
            Count("id"), Count("gang_size"), Max("gang_size"), Min("first_seen_at")
        )
        if (namespace, gang) in keys and (known < present or present < size)
    ]


def size_of(gang: Iterable[Workload]) -> int:
    """0 for a group that can start with one pod: its pods are admitted and reclaimed one by one."""
    size = max((member.gang_size or 0 for member in gang), default=0)
    return size if size > 1 else 0


def is_bound_to_others(pod: Workload) -> bool:
    """The size of a gang that never waited has not been read."""
    return bool(pod.gang and (pod.gang_size is None or size_of([pod])))


def starters(gang: Sequence[Workload]) -> list[Workload] | Refusal:
    """The waiting members that bring the gang to its size."""
    waiting = [member for member in gang if member.awaits_gang]
    if any(member.gang_size is None for member in waiting):
        return gangs.SIZE_UNKNOWN
    size = size_of(waiting)
    return gangs.incomplete(size) if len(gang) < size else waiting[: max(0, size - len(gang) + len(waiting))]


def settle(book: Book) -> None:
    """Put each changed gang in line if it is whole, and tell its members why they wait."""
    for gang in members(book, book.unsettled_gangs).values():
        if not (waiting := [member for member in gang if member.awaits_gang]):
            continue
        needed = starters(gang)
        if needed == [] or book.layout.rulebook.observes(waiting[0].team):
            _let_go(book, waiting)
            continue
        lead = next((member for member in waiting if member.refused_by_filter or member.refused_by_preempt), None)
        options, refusal = ([], needed) if isinstance(needed, Refusal) else _judge(book, needed)
        for member in waiting:
            member.gang_options = options if member is lead else []
            member.refusal_code, member.refusal = refusal.code, refusal.text
            if not member.gang_options:
                book.release(member)
            book.put(member)
        book.to_serve.add(waiting[0].team)
    book.unsettled_gangs.clear()


def start(book: Book, lead: Workload, reserved: Amounts) -> None:
    (gang,) = members(book, [(lead.namespace, lead.gang)]).values()
    waiting, needed = [member for member in gang if member.awaits_gang], starters(gang)
    book.release(lead)
    if not isinstance(needed, Refusal):
        for member, part in zip(needed, gangs.split(_choices(book, needed), reserved), strict=True):
            book.reserve(member, Purpose.PROMISED, part)
            member.gang_started_at = book.now
        _let_go(book, waiting)
    book.put(lead)


def send_back(book: Book, member: Workload) -> None:
    """It waits for its gang again. A hold stays, since it only ends after a fresh read."""
    member.gang_started_at = None
    if member.state == State.WAITING:
        book.release(member)
        member.awaits_gang, member.queued_at = True, book.now
        member.refused_by_filter = member.refused_by_preempt = False
    book.put(member)


def overdue(settings: Settings, now: datetime) -> WorkloadQuerySet:
    """The members that got quota with their gang and are still not bound."""
    return Workload.objects.filter(gang_started_at__lt=now - timedelta(seconds=settings.gang_seconds))


def give_up_unplaced(book: Book) -> list[list[Workload]]:
    """An overdue gang with no pod bound goes to the back of the line. Returns those that are partly bound."""
    late = overdue(book.layout.rulebook.policy.settings, book.now).values_list("namespace", "gang").distinct()
    partly_bound = []
    for gang in members(book, late).values():
        bound = sum(member.state == State.RUNNING for member in gang)
        if 0 < bound < size_of(gang):
            partly_bound.append(gang)
        else:  # if it is whole, then by pods beyond its minimum, and those that are left over go on alone
            for member in gang:
                send_back(book, member)
    return partly_bound


def record_sizes(book: Book, sizes: Mapping[Key, int]) -> None:
    for key, gang in members(book, sizes).items():
        for member in gang:
            member.gang_size = sizes[key]
            book.put(member)


def _let_go(book: Book, waiting: list[Workload]) -> None:
    """From here on each is admitted by itself."""
    for member, options in zip(waiting, _choices(book, waiting), strict=True):
        if member.reserved_for == Purpose.KEPT:
            book.release(member)
        member.awaits_gang, member.gang_options, member.options = False, [], options
        if member.refusal_code == Code.GANG:
            member.refusal_code = member.refusal = ""
        book.to_serve.add(member.team)
        book.put(member)


def _judge(book: Book, needed: list[Workload]) -> tuple[list[Amounts], Refusal]:
    rulebook, first = book.layout.rulebook, needed[0]
    choices = _choices(book, needed)
    if not all(choices):
        stuck = needed[choices.index([])]
        alone = gate.judge(book.layout, Usage(), stuck.namespace, stuck.requests, stuck.node_terms, {})
        return [], gangs.for_gang(alone.refusal)
    options, usage = gangs.options(choices), book.usage(rulebook.family(first.team))
    answers = [check_quota(rulebook, usage, first.team, option, {}, {}, first.protected) for option in options]
    return options, gangs.for_gang(main_refusal(filter(None, answers)) if all(answers) else None)


def _choices(book: Book, gang: Sequence[Workload]) -> list[list[Amounts]]:
    found: dict[str, list[Amounts]] = {}
    shapes = [repr((member.requests, member.node_terms)) for member in gang]
    for shape, member in zip(shapes, gang, strict=True):
        if shape not in found:
            found[shape] = gate.judge(
                book.layout, Usage(), member.namespace, member.requests, member.node_terms, {}
            ).options
    return [found[shape] for shape in shapes]
