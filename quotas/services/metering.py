"""Reading use for any period: from the stored sums where they cover it and still hold, and else from the charges."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from quotas.models import Carried, Charge, Line, Span
from quotas.rules.metering import Entry, Item, Tariff, Use, condensed
from quotas.rules.periods import Period
from quotas.services.prices import overlaps, read_tariff

CHARGE_COLUMNS = ("id", "team", "namespace", "model", "pools", "amount", "since", "until", "estimated")


@dataclass(frozen=True)
class Scope:
    """None leaves a column free."""

    teams: Collection[str] | None = None
    cost_center: str | None = None
    namespace: str | None = None
    model: str | None = None

    def narrow(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        """By the columns that charges and lines share."""
        wanted = {"team__in": self.teams, "namespace": self.namespace, "model": self.model}
        return rows.filter(**{column: value for column, value in wanted.items() if value is not None})


EVERYTHING = Scope()


class Meter:
    """For one reading of times within `period`, which must not reach past the present."""

    def __init__(self, period: Period, scope: Scope = EVERYTHING) -> None:
        self.period = period
        self.scope = scope
        self.closed = list(closed_months())

    def entries(self, period: Period, by: Sequence[str]) -> list[Entry]:
        """Their items have at least the price and the columns in `by`."""
        spans, gaps = self._cover(period)
        columns = list(dict.fromkeys([*by, "price"]))
        sums = self._lines(spans).values_list(*columns).annotate(Sum("amount_seconds"), Sum("estimates"))
        stored = [
            Entry(period.since, Item(**dict(zip(columns, values, strict=True))), time, estimates)
            for *values, time, estimates in sums
        ]
        return stored + [entry for gap in gaps for entry in self.from_charges([gap])]

    def daily(self, days: Sequence[Period]) -> list[list[Entry]]:
        """Each day's entries, by price."""
        spans = {Period(span.since, span.until): span for span in self._spans}
        stored = defaultdict(list)
        sums = self._lines(spans.values()).values_list("span", "span__since", "price")
        for span, since, price, time, estimates in sums.annotate(Sum("amount_seconds"), Sum("estimates")):
            stored[span].append(Entry(since, Item(price=price), time, estimates))
        return [stored[spans[day].id] if day in spans else self.entries(day, []) for day in days]

    def from_charges(self, periods: Sequence[Period]) -> list[Entry]:
        """For periods that follow each other. Each entry's `since` is that of its period."""
        whole, starts = Period(periods[0].since, periods[-1].until), [period.since for period in periods]
        rows = self.charges(whole).values_list(*CHARGE_COLUMNS)
        return condensed((entry for row in rows for entry in self.meter(self.use_of(row, whole), starts)), starts)

    def charges(self, period: Period) -> QuerySet[Charge]:
        """Those that are billed in the period."""
        billed = overlaps(period)
        if carried := [charge for charge, until in self._carried.items() if until > period.since]:
            billed |= Q(id__in=carried, since__lt=period.until)
        rows = self.scope.narrow(Charge.objects.filter(billed))
        for month in self.closed:
            if month.until >= period.until:
                rows = rows.filter(id__lte=month.last_charge)
                break
            if month.until > period.since:
                rows = rows.exclude(id__gt=month.last_charge, until__lte=month.until)
        return rows if self.scope.cost_center is None else rows.filter(self._in_cost_center(period))

    def use_of(self, row: Sequence[Any], period: Period) -> Use:
        """From a charge's CHARGE_COLUMNS, without what was learnt about a month after it had closed."""
        charge, team, namespace, model, pools, amount, since, until, estimated = row
        if charge in self._carried:
            until, estimated = self._carried[charge], False
        for month in reversed(self.closed):
            if since >= month.until:
                break
            if charge > (month.last_charge or 0):
                since = month.until
        since, end = max(since, period.since), min(until or period.until, period.until)
        return Use(team, namespace, model, pools, amount, since, max(since, end), estimated and until == end)

    def meter(self, use: Use, cuts: Sequence[datetime] = ()) -> Iterator[Entry]:
        wanted = self.scope.cost_center
        return (entry for entry in self._tariff.meter(use, cuts) if wanted in (None, entry.item.cost_center))

    def by_cost_center(self, use: Use) -> Iterator[tuple[str, Use]]:
        wanted = self.scope.cost_center
        return ((name, part) for name, part in self._tariff.by_cost_center(use) if wanted in (None, name))

    def by_currency(self, period: Period, present: str) -> list[tuple[Period, str]]:
        """A closed month keeps the currency that it was closed in."""
        parts: list[tuple[Period, str]] = []
        since = period.since
        for until, currency in [*((month.until, month.currency) for month in self.closed), (period.until, present)]:
            if (until := min(until, period.until)) > since:
                start = parts.pop()[0].since if parts and parts[-1][1] == currency else since
                parts.append((Period(start, until), currency))
                since = until
        return parts

    def _lines(self, spans: Collection[Span]) -> QuerySet[Line]:
        lines = self.scope.narrow(Line.objects.filter(span__in=spans))
        return lines if self.scope.cost_center is None else lines.filter(cost_center=self.scope.cost_center)

    def _cover(self, period: Period) -> tuple[list[Span], list[Period]]:
        spans, gaps, reached = [], [], period.since
        for span in self._spans:
            if span.since >= reached and span.until <= period.until:
                spans.append(span)
                gaps.append(Period(reached, span.since))
                reached = span.until
        return spans, [gap for gap in (*gaps, Period(reached, period.until)) if gap.since < gap.until]

    def _in_cost_center(self, period: Period) -> Q:
        timelines, wanted = self._tariff.cost_centers, self.scope.cost_center
        steps = [
            (team, step)
            for team, line in timelines.items()
            for step, name in line.steps(period)
            if (name or "") == wanted
        ]
        teams_by_step: dict[Period, list[str]] = {}
        for team, step in steps:
            teams_by_step.setdefault(step, []).append(team)
        found = Q(pk__in=[]) if wanted else ~Q(team__in=timelines)
        for step, teams in teams_by_step.items():
            found |= Q(team__in=teams) & (Q() if step == period else overlaps(step))
        return found

    @cached_property
    def _spans(self) -> list[Span]:
        """A month comes before its days."""
        if (until := summed_until()) is None:
            return []
        spans = Span.objects.filter(since__gte=self.period.since, until__lte=min(until, self.period.until))
        return list(spans.order_by("since", "-until", "-id"))

    @cached_property
    def _tariff(self) -> Tariff:
        return read_tariff(self.period)

    @cached_property
    def _carried(self) -> dict[int, datetime]:
        return dict(Carried.objects.filter(charge__until__lte=F("until")).values_list("charge", "until"))


def closed_months() -> QuerySet[Span]:
    return Span.objects.exclude(closed_at=None).order_by("until")


def closed_until() -> datetime | None:
    return closed_months().values_list("until", flat=True).last()


def open_days() -> QuerySet[Span]:
    closed = closed_until()
    return Span.objects.filter(until__gt=closed) if closed else Span.objects.all()


def summed_until() -> datetime | None:
    """How far the sums hold. After downtime a charge may open or close on a day that is summed already."""
    for day in open_days().exclude(last_charge=None).order_by("-until"):
        assert day.last_charge is not None
        opened_late = Charge.objects.filter(id__gt=day.last_charge, since__lt=day.until).exists()
        if not opened_late and running_at(day.until, day.last_charge) == day.running:
            return day.until
    return closed_until()


def running_at(moment: datetime, last_charge: int) -> int:
    # Without the sum, SQLite takes the bound on the id for the better index, and reads the whole table.
    known = Charge.objects.alias(number=F("id") + 0).filter(number__lte=last_charge, since__lt=moment)
    return known.filter(until=None).count() + known.filter(until__gt=moment).count()
