"""Days, weeks, months and quarters of a time zone. Bounds are in UTC, where subtracting them gives real time."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import Literal, NamedTuple

Length = Literal["day", "week", "month", "quarter", "year"]

YEARS = range(1970, 9000)  # well inside what every database and time zone can hold
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LOST_PLUS = re.compile(r"(:[\d.]+) (?=\d\d(:?\d\d)?$)")  # an offset's + arrives as a space unless it was escaped


class Period(NamedTuple):
    since: datetime
    until: datetime  # exclusive


ALL_TIME = Period(datetime(1900, 1, 1, tzinfo=UTC), datetime(9001, 1, 1, tzinfo=UTC))


def overlap(one: Period, other: Period) -> Period | None:
    since, until = max(one.since, other.since), min(one.until, other.until)
    return Period(since, until) if since < until else None


def joined(periods: Iterable[Period]) -> list[Period]:
    """In order, with those that touch or overlap made one."""
    result: list[Period] = []
    for period in sorted(periods):
        if result and period.since <= result[-1].until:
            result[-1] = Period(result[-1].since, max(result[-1].until, period.until))
        else:
            result.append(period)
    return result


def divided(period: Period, moments: Sequence[datetime]) -> list[Period]:
    """At those of the sorted `moments` that fall inside it."""
    inside = (moment for moment in moments if period.since < moment < period.until)
    return [Period(*bounds) for bounds in pairwise([period.since, *inside, period.until])]


def period_at(moment: datetime, length: Length, zone: tzinfo) -> Period:
    """Weeks start on Monday."""
    day = moment.astimezone(zone).date()
    if months := _MONTHS.get(length):
        first = day.replace(month=day.month - (day.month - 1) % months, day=1)
        following = (first + timedelta(days=31 * months)).replace(day=1)
    else:
        first = day - timedelta(days=day.weekday() if length == "week" else 0)
        following = first + timedelta(days=7 if length == "week" else 1)
    return Period(_midnight(first, zone), _midnight(following, zone))


def days_in(period: Period, zone: tzinfo) -> list[Period]:
    """The first and the last may be parts of days."""
    days, since = [], period.since
    while since < period.until:
        days.append(Period(since, min(period_at(since, "day", zone).until, period.until)))
        since = days[-1].until
    return days


def parse_moment(text: str, zone: tzinfo) -> datetime:
    try:
        moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+", text))
    except ValueError:
        examples = "2030-01-31 or 2030-01-31T08:00Z"
        raise ValueError(f"{text[:40]!r} is not an ISO 8601 date or time, such as {examples}") from None
    if moment.year not in YEARS:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[-1]}")
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
