"""Pods that hold GPUs and do not use them, and what that has cost."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import django_filters as filters
from django.conf import settings
from django.db.models import (
    BooleanField,
    Case,
    Count,
    Exists,
    ExpressionWrapper,
    OuterRef,
    Q,
    QuerySet,
    Sum,
    Value,
    When,
)
from django.db.models.functions import Coalesce
from django.http import QueryDict

from quotas.access.filters import MAX_TEXT, NO_TEAM, Filters, ordered
from quotas.access.rules import Viewer
from quotas.access.services import visible
from quotas.common.paging import Page, paginate
from quotas.common.periods import ALL_TIME
from quotas.common.timeline import Timeline
from quotas.history.services import ended_in, history_of, visible_times
from quotas.idle.models import IdleScan, IdleSpell
from quotas.idle.rules import MAX_GAP
from quotas.idle.services import warnings_of
from quotas.ledger import state
from quotas.ledger.models.workloads import State, Workload
from quotas.notifications.queries import can_send

_SORTS = {"hours": "gpu_hours", "cost": "known_cost", "since": "since", "name": "name", "team": "team"}


class IdleFilters(Filters):
    team = filters.CharFilter(
        max_length=MAX_TEXT,
        method="later",
        help_text=f"A team, with those that were beneath it at the time. {NO_TEAM} is for no team.",
    )
    show = filters.ChoiceFilter(
        choices=[("all", "all")], method="later", help_text="Also the pods that were idle in the last 30 days."
    )
    sort = filters.ChoiceFilter(
        choices=[(sign + key, sign + key) for key in _SORTS for sign in ("", "-")],
        method="later",
        help_text="The key to sort by, with - before it for descending.",
    )

    class Meta:
        model = IdleSpell
        fields: list[str] = []


@dataclass(frozen=True)
class Cost:
    currency: str
    cost: Decimal


@dataclass(frozen=True)
class Waste:
    pods: int
    gpu_hours: float
    cost: Decimal | None  # in today's currency
    costs: list[Cost]


@dataclass(frozen=True)
class Coverage:
    state: str  # off, unread, stale, empty or fresh
    read_at: datetime | None
    error: str
    pods: int
    measured_pods: int


@dataclass(frozen=True)
class IdlePage(Page[IdleSpell]):
    idle_amount: int
    current: Waste
    recent: Waste
    coverage: Coverage
    currency: str
    below_percent: int
    minutes: int
    warns: bool
    can_warn: bool


def list_idle(viewer: Viewer, query: QueryDict) -> IdlePage:
    ledger = state.read_ledger()
    history = history_of(state.snapshot_at(ledger).policy_index)
    policy = history.policy_index.policy.settings
    rows, chosen = IdleFilters.apply(viewer, query, IdleSpell.objects.exclude(seen_at=None))
    under = "" if chosen["team"] == NO_TEAM else chosen["team"] or None
    if (times := visible_times(viewer, history, under=under)) is not None:
        rows = rows.filter(ended_in(times, "seen_at"))
    currencies = _currencies(history.currencies)
    is_current = _is_current(ledger.now)
    current = rows.filter(is_current)
    listed = (rows if chosen["show"] else current).annotate(
        current=ExpressionWrapper(is_current, BooleanField()),
        known_cost=Coalesce("cost", Decimal(0)),
        currency=Case(*(When(during, then=Value(name)) for name, during in currencies.items())),
    )
    return IdlePage(
        **vars(paginate(query, ordered(listed, chosen["sort"] or "-hours", _SORTS, "id"), _with_warnings)),
        idle_amount=int(current.aggregate(total=Sum("idle", default=0))["total"]),
        current=_waste(current, currencies, policy.currency),
        recent=_waste(rows, currencies, policy.currency),
        coverage=_coverage(viewer, ledger.now),
        currency=policy.currency,
        below_percent=policy.idle_below_percent,
        minutes=policy.idle_minutes,
        warns=policy.warn_about_idle,
        can_warn=can_send("idle"),
    )


def idle_now(viewer: Viewer) -> tuple[int, int]:
    """How many pods, and the amount that is idle in them."""
    rows = visible(viewer, IdleSpell.objects.filter(_is_current(state.now())))
    sums = rows.aggregate(pods=Count("id"), amount=Sum("idle", default=0))
    return sums["pods"], int(sums["amount"])


def _with_warnings(spells: list[Any]) -> list[IdleSpell]:
    warnings = warnings_of(spells)
    for spell in spells:
        spell.warning, spell.warning_sent_at = warnings.get(spell.id, (None, None))
    return spells


def _is_current(now: datetime) -> Q:
    runs = Exists(Workload.objects.filter(uid=OuterRef("uid"), team=OuterRef("team"), state=State.RUNNING))
    return Q(runs, idle__gt=0, seen_at__gte=now - MAX_GAP)


def _currencies(timeline: Timeline[str]) -> dict[str, Q]:
    """A spell ends when the currency changes, so its last reading tells which one it is in."""
    found: dict[str, Q] = {}
    for (since, until), name in timeline.steps(ALL_TIME):
        found[name or ""] = found.get(name or "", Q()) | Q(seen_at__gt=since, seen_at__lte=until)
    return found


def _waste(rows: QuerySet[IdleSpell], currencies: dict[str, Q], present: str) -> Waste:
    money = {name: Sum("cost", filter=during) for name, during in currencies.items()}
    sums = rows.aggregate(pods=Count("uid", distinct=True), hours=Sum("gpu_hours", default=0), **money)
    costs = [Cost(name, sums[name]) for name in currencies if sums[name] is not None]
    return Waste(sums["pods"], sums["hours"], sums[present], costs)


def _coverage(viewer: Viewer, now: datetime) -> Coverage:
    scan = IdleScan.objects.first() or IdleScan()
    if scan.read_at is None:
        standing = "unread" if settings.PROMETHEUS_URL or scan.error else "off"
    elif now - scan.read_at > MAX_GAP:
        standing = "stale"
    else:
        standing = "empty" if scan.pods and not scan.measured_pods else "fresh"
    return Coverage(standing, scan.read_at, scan.error if viewer.sees_all else "", scan.pods, scan.measured_pods)
