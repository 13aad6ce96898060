"""Prices and cost centres: those in force, and their history."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Q, QuerySet, Value

from quotas.billing.models import CostCenter, PoolPrice, PriceCorrection
from quotas.billing.rules import NO_POOL, Prices, Tariff
from quotas.common.periods import Period
from quotas.common.timeline import Timeline
from quotas.policy.models import Price


def current_prices() -> Prices:
    rows = (
        row for table in _price_tables() for row in table.filter(until=None).values_list("pool", "model", "per_hour")
    )
    return Prices({(pool, model): per_hour for pool, model, per_hour in rows})


def read_tariff(period: Period, currencies: Timeline[str]) -> Tariff:
    prices: dict[tuple[str, str], list[tuple[datetime, datetime | None, Decimal]]] = defaultdict(list)
    for table in _price_tables():
        for row in table.filter(overlaps(period)).order_by("id"):
            prices[row.pool, row.model].append((row.since, row.until, row.per_hour))
    centers = defaultdict(list)
    rows = CostCenter.objects.filter(overlaps(period)).values_list("team", "since", "until", "name")
    for team, since, until, name in rows:
        centers[team].append((since, until, name))
    return Tariff(
        {key: Timeline(entries) for key, entries in prices.items()},
        {team: Timeline(entries) for team, entries in centers.items()},
        currencies,
    )


def overlaps(period: Period) -> Q:
    """For rows with `since` and an `until` that is null while they last."""
    return Q(since__lt=period.until) & (Q(until=None) | Q(until__gt=period.since))


def _price_tables() -> list[QuerySet[Any]]:
    """The later lies over the earlier."""
    return [Price.objects.annotate(pool=Value(NO_POOL)), PoolPrice.objects.all(), PriceCorrection.objects.all()]
