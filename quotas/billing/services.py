"""Summing finished days, closing months, and correcting the prices of those that are open."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, Max, Min
from django.utils import timezone

from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.audit import services as audit
from quotas.audit.models import Via
from quotas.billing import metering
from quotas.billing.models import Carried, Line, PoolPrice, PriceCorrection, Span
from quotas.billing.prices import read_tariff
from quotas.billing.repricing import Repricing, describe, repricing
from quotas.billing.rules import DatedPrice, Entry, Item, Use, condensed
from quotas.budgets import services as budgets
from quotas.common.errors import ConflictError
from quotas.common.locks import exclusive
from quotas.common.periods import Period, days_in, divided, period_at
from quotas.common.timeline import Timeline
from quotas.history import services as history
from quotas.history.rules import History
from quotas.ledger import state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import Charge

SUMMING_DELAY = timedelta(minutes=10)  # by then the watcher has heard of a day's last events
CLOSING_DELAY = timedelta(days=5)  # time to correct a price
DIVIDED_DAYS = 31  # in one pass
MAX_REASON = 500
LOCK = "billing"


@dataclass(frozen=True)
class Correction:
    model: str
    pool: str
    per_hour: Decimal
    since: datetime
    until: datetime | None  # now, if None or later
    reason: str


@dataclass(frozen=True)
class CorrectedPrice(DatedPrice):
    effect: Repricing
    notes: list[str]


def tend() -> bool:
    """Sums at most a month and closes at most one. Returns whether it did either."""
    with exclusive(LOCK):
        history.catch_up()
        past = history.current_history()
        return any([_sum_days(past), _sum_parts_of_days(past), _close_month(past)])


def correct_price(viewer: Viewer, correction: Correction) -> CorrectedPrice:
    access.require_admin(viewer)
    with exclusive(LOCK), lock_ledger() as txn:
        period = Period(correction.since, min(correction.until or txn.now, txn.now))
        _check(correction, period, [model.name for model in txn.snapshot.policy_index.policy.models])
        currencies = metering.currencies(history.history_of(txn.snapshot.policy_index), metering.closed_months())
        currency = _only_currency(currencies, period)
        old = read_tariff(period, currencies)
        steps = old.prices.get((correction.pool, correction.model), Timeline()).steps(period)
        before = [_price_text(*step) for step in steps]
        PriceCorrection.objects.create(**vars(correction) | period._asdict())
        metering.open_days().filter(until__gt=period.since).delete()
        name = correction.model + (f" in {correction.pool}" if correction.pool else "")
        after = {"pricePerHour": [_price_text(period, correction.per_hour)], "reason": correction.reason}
        audit.note(audit.actor_of(viewer), "correct", "prices", name, txn.now, {"pricePerHour": before}, after)
        txn.raise_revision()
        budgets.review(txn)
        new = read_tariff(period, currencies)
    price = DatedPrice(correction.model, correction.pool, correction.per_hour, currency, *period)
    effect = repricing(price, period, old, new, _uses_of(correction.model, period))  # too slow for the lock
    notes = list(describe(price, effect))
    if correction.until and correction.until > period.until:
        notes.append(
            f"The correction ends now, at {timezone.localtime(period.until):%Y-%m-%d %H:%M %Z}, since only the past "
            "can be corrected. For later use, set the price in the policy."
        )
    return CorrectedPrice(**vars(price), effect=effect, notes=notes)


def _uses_of(model: str, period: Period) -> Iterator[Use]:
    meter = metering.Meter(history.current_history(), period, metering.Scope(model=model))
    return (meter.use_of(row, period) for row in meter.charges(period).values_list(*metering.CHARGE_COLUMNS))


def _check(correction: Correction, period: Period, models: list[str]) -> None:
    model, pool = correction.model, correction.pool
    if period.since >= period.until:
        raise ValidationError({"since": "The start must be in the past, and before the end."})
    if not correction.reason.strip():
        raise ValidationError({"reason": "Say why, for the audit log."})
    if model not in models and not Capacity.objects.filter(model=model).exists():
        raise ValidationError({"model": f"There is no model {model[:80]!r}, and no node has had one."})
    if (
        pool
        and pool not in state.current_snapshot().policy_index.pools
        and not PoolPrice.objects.filter(pool=pool).exists()
    ):
        raise ValidationError({"pool": f"There is no pool {pool[:80]!r}."})
    if (closed := metering.closed_until()) and period.since < closed:
        raise ConflictError(
            f"The months before {timezone.localtime(closed):%Y-%m-%d} are closed, and stay as they are."
        )


def _only_currency(currencies: Timeline[str], period: Period) -> str:
    (first, currency), *later = currencies.steps(period)
    if later:
        # Rounded up, so that the time can be typed in as the start of the later part.
        moment = timezone.localtime(first.until + timedelta(microseconds=999_999)).isoformat(timespec="seconds")
        cause = f"The currency changed from {currency} to {later[0][1]} at {moment}, and a price has only one."
        raise ValidationError({"since": f"{cause} Correct the time before and after that separately."})
    return currency or ""


def _price_text(period: Period, price: Decimal | None) -> str:
    since, until = (timezone.localtime(moment).isoformat(timespec="seconds") for moment in period)
    return f"{'none' if price is None else format(price.normalize(), 'f')} from {since} until {until}"


def _sum_days(past: History) -> bool:
    zone = timezone.get_default_timezone()
    last_charge = _last_charge()
    summed = metering.summed_until()
    stale = metering.open_days().filter(until__gt=summed) if summed else metering.open_days()
    if stale.exists():
        stale.delete()
    if (since := summed or _first_month()) is None:
        return False
    until = min(period_at(since, "month", zone).until, period_at(state.now() - SUMMING_DELAY, "day", zone).since)
    if not (days := days_in(Period(since, until), zone)):
        return False
    # These days will vouch for the earlier ones, so those must still hold once the charges have been counted.
    running = metering.running_at(until, last_charge)
    if metering.summed_until() != summed:
        return True
    by_day = _metered(past, days)
    for day in days:
        marks = {"last_charge": last_charge, "running": running} if day.until == until else {}
        _store(Span(**day._asdict(), **marks), by_day[day.since])
    return True


def _sum_parts_of_days(past: History) -> bool:
    """A day on which a team moved or the currency changed is also summed before and after that moment.

    The parts hold for as long as their day does, and are deleted with it.
    """
    if not past.moments:
        return False
    starts = Span.objects.filter(since__in=past.moments).values_list("since", flat=True)
    first = Span.objects.aggregate(first=Min("since"))["first"]
    moments = sorted(moment for moment in set(past.moments) - set(starts) if first and moment > first)
    days: list[Period] = []
    for moment in moments:
        if len(days) < DIVIDED_DAYS and not (days and moment < days[-1].until):
            around = Span.objects.filter(closed_at=None, since__lt=moment, until__gt=moment)
            if not (day := around.order_by("-since", "until").values_list("since", "until").first()):
                break
            days.append(Period(*day))
    for period in days:
        parts = divided(period, moments)
        by_part = _metered(past, parts)
        with transaction.atomic():
            for part in parts:
                _store(Span(**part._asdict()), by_part[part.since])
    return bool(days)


def _metered(past: History, periods: list[Period]) -> dict[datetime, list[Entry]]:
    by_start = defaultdict(list)
    for entry in metering.Meter(past, Period(periods[0].since, periods[-1].until)).from_charges(periods):
        by_start[entry.since].append(entry)
    return by_start


def _close_month(past: History) -> bool:
    """Only once the watcher has caught up, since until then pods may yet turn out to have started or ended."""
    ledger = state.read_ledger()
    since = metering.closed_until() or Span.objects.aggregate(first=Min("since"))["first"]
    if not (since and ledger.watched_at and ledger.listed_resources):
        return False
    month = Period(since, period_at(since, "month", timezone.get_default_timezone()).until)
    if min(ledger.watched_at, ledger.now) < month.until + CLOSING_DELAY or not _is_summed(month):
        return False
    entries = condensed(metering.Meter(past, month).entries(month, Item._fields), [since])
    with lock_ledger() as txn:
        if not _is_summed(month):
            return False
        *earlier, (_, currency) = past.currencies.steps(month)
        span = Span(**month._asdict(), closed_at=txn.now, last_charge=_last_charge())
        span.currency, span.mixed_currencies = currency or "", bool(earlier)
        _store(span, entries)
        _carry_open_charges(month.until)
        actor = audit.Actor("portal", Via.CLOCK)
        audit.note(actor, "close", "months", f"{timezone.localtime(since):%Y-%m}", txn.now)
    return True


def _is_summed(month: Period) -> bool:
    return (metering.summed_until() or month.since) >= month.until


def _carry_open_charges(until: datetime) -> None:
    Carried.objects.exclude(charge__until__lte=F("until")).delete()
    running = Charge.objects.filter(until=None, since__lt=until).values_list("id", flat=True)
    Carried.objects.bulk_create([Carried(charge_id=charge, until=until) for charge in running], batch_size=500)


def _store(span: Span, entries: Iterable[Entry]) -> None:
    lines = [
        Line(span=span, **entry.item._asdict(), amount_seconds=entry.amount_seconds, estimates=entry.estimates)
        for entry in entries
    ]
    with transaction.atomic():
        span.save()
        Line.objects.bulk_create(lines, batch_size=500)


def _first_month() -> datetime | None:
    firsts = [table.objects.aggregate(first=Min("since"))["first"] for table in (Charge, Capacity)]
    first = min(filter(None, firsts), default=None)
    return period_at(first, "month", timezone.get_default_timezone()).since if first else None


def _last_charge() -> int:
    """Charges are written under the ledger's lock, so none with a lower id can still appear."""
    return Charge.objects.aggregate(last=Max("id"))["last"] or 0
