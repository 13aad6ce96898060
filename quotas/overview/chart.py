"""Use over time, summed from charges in the database."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import F, FloatField, Func, Min, QuerySet, Sum, Value
from django.db.models.functions import Coalesce, Floor, Greatest, Least

from quotas.access.rules import Viewer
from quotas.access.services import visible_team
from quotas.billing.prices import overlaps
from quotas.common.periods import ALL_TIME, Period
from quotas.history.rules import TeamTimes, by_period
from quotas.history.services import history_of, visible_times
from quotas.ledger import state
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import Charge
from quotas.planner.amounts import GPU

SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
STEPS = 120
SHORTEST = timedelta(seconds=30)


@dataclass(frozen=True)
class History:
    """Each value is the mean number of GPUs during the step that ends at its time."""

    times: list[datetime]
    used: dict[str, list[float]]  # by model
    capacity: list[float] | None  # of the whole cluster, where the use is too


class _Edges(NamedTuple):
    """Rows whose amounts start or stop to count."""

    rows: QuerySet[Any]
    at: Any  # a column or an expression; None for before the first step
    sign: int


class _Epoch(Func):
    output_field = FloatField()
    template = "EXTRACT(EPOCH FROM %(expressions)s)::float"

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="((julianday(%(expressions)s) - 2440587.5) * 86400)")


def history(viewer: Viewer, span: str, team: str = "") -> History:
    """Of one team and those beneath it at the time, or of all that the viewer sees, as far back as the records go."""
    ledger = state.read_ledger()
    past = history_of(state.snapshot_at(ledger).policy_index)
    times = visible_times(viewer, past, under=visible_team(viewer, past.policy_index, team).name if team else None)
    first = Capacity.objects.aggregate(first=Min("since"))["first"] or ledger.now
    start = max(ledger.now - SPANS[span], min(first, ledger.now - SHORTEST))
    step = (ledger.now - start) / STEPS
    capacity = _means(_edges(Capacity.objects.all(), start), start, step).values() if times is None else None
    shown = Period(max(start, past.reused_at.get(team, start)), ALL_TIME.until)
    return History(
        [start + step * (index + 1) for index in range(STEPS)],
        _means(_edges_of_use(times, shown, start), start, step),
        None if capacity is None else [round(sum(row[index] for row in capacity), 3) for index in range(STEPS)],
    )


def _edges_of_use(times: TeamTimes | None, shown: Period, start: datetime) -> Iterator[_Edges]:
    if times is None:
        yield from _edges(Charge.objects.all(), start)
        return
    for period, teams in by_period(times, shown).items():
        rows = Charge.objects.filter(team__in=teams)
        if period == (start, ALL_TIME.until):
            yield from _edges(rows, start)
            continue
        rows, since, until = rows.filter(overlaps(period)), Value(period.since), Value(period.until)
        yield _Edges(rows, Greatest("since", since), 1)
        ending = rows.exclude(until=None) if period.until == ALL_TIME.until else rows
        yield _Edges(ending, Least(Coalesce("until", until), until), -1)


def _edges(rows: QuerySet[Any], start: datetime) -> Iterator[_Edges]:
    """Rows that ended before the span are never read."""
    closed = rows.filter(until__gt=start)
    for part in (rows.filter(until=None), closed):
        yield _Edges(part.filter(since__lte=start), None, 1)
        yield _Edges(part.filter(since__gt=start), "since", 1)
    yield _Edges(closed, "until", -1)


def _means(edges: Iterable[_Edges], start: datetime, step: timedelta) -> dict[str, list[float]]:
    rises: dict[str, list[float]] = defaultdict(lambda: [0.0] * STEPS)  # what each step adds to the next
    lags: dict[str, list[float]] = defaultdict(lambda: [0.0] * STEPS)  # how much of its own rise each step misses
    for rows, at, sign in edges:
        if at is None:
            for model, amount in rows.values_list("model").annotate(Sum("amount")):
                rises[model][0] += float(amount)
            continue
        position = (_Epoch(at) - start.timestamp()) / step.total_seconds()
        steps = rows.annotate(step=Floor(position)).values_list("model", "step")
        sums = steps.annotate(Sum("amount"), moment=Sum(F("amount") * position, output_field=FloatField()))
        for model, number, amount, moment in sums:
            index = max(0, min(int(number), STEPS - 1))
            rises[model][index] += sign * float(amount)
            lags[model][index] += sign * min(float(amount), moment - index * float(amount))
    return {
        model: [
            round(max(0, level - lag) / GPU, 3)
            for level, lag in zip(accumulate(rises[model]), lags[model], strict=True)
        ]
        for model in sorted(rises)
    }
