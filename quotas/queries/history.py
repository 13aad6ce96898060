"""Use over time, summed from charges in the database."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

from django.db.models import F, FloatField, Func, Min, QuerySet, Sum
from django.db.models.functions import Floor

from quotas.models import Capacity, Charge
from quotas.rules.access import Viewer
from quotas.rules.amounts import GPU
from quotas.services import state
from quotas.services.access import visible, visible_team

SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
STEPS = 120
SHORTEST = timedelta(seconds=30)


@dataclass(frozen=True)
class History:
    """Each value is the mean number of GPUs during the step that ends at its time."""

    times: list[datetime]
    used: dict[str, list[float]]  # by model
    capacity: list[float] | None  # of the whole cluster, where the use is too


class _Epoch(Func):
    output_field = FloatField()
    template = "EXTRACT(EPOCH FROM %(expressions)s)::float"

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="((julianday(%(expressions)s) - 2440587.5) * 86400)")


def history(viewer: Viewer, span: str, team: str = "") -> History:
    """Of one team with its descendants, or of all that the viewer sees. It starts no earlier than the records do."""
    ledger = state.read_ledger()
    charges = visible(viewer, Charge.objects.all())
    if team:
        rulebook = state.layout_at(ledger).rulebook
        charges = charges.filter(team__in=rulebook.subtree(visible_team(viewer, rulebook, team).name))
    first = Capacity.objects.aggregate(first=Min("since"))["first"] or ledger.now
    start = max(ledger.now - SPANS[span], min(first, ledger.now - SHORTEST))
    step = (ledger.now - start) / STEPS
    capacity = _means(Capacity.objects.all(), start, step).values() if viewer.sees_all and not team else None
    return History(
        [start + step * (index + 1) for index in range(STEPS)],
        _means(charges, start, step),
        None if capacity is None else [round(sum(row[index] for row in capacity), 3) for index in range(STEPS)],
    )


def _means(rows: QuerySet[Any], start: datetime, step: timedelta) -> dict[str, list[float]]:
    """Rows that ended before the span are never read."""
    rises: dict[str, list[float]] = defaultdict(lambda: [0.0] * STEPS)  # what each step adds to the next
    lags: dict[str, list[float]] = defaultdict(lambda: [0.0] * STEPS)  # how much of its own rise each step misses
    open_rows, closed = rows.filter(until=None), rows.filter(until__gt=start)
    for part in (open_rows, closed):
        for model, amount in part.filter(since__lte=start).values_list("model").annotate(Sum("amount")):
            rises[model][0] += float(amount)
    events = ((open_rows, "since", 1), (closed, "since", 1), (closed, "until", -1))
    for part, column, sign in events:
        position = (_Epoch(column) - start.timestamp()) / step.total_seconds()
        steps = part.filter(**{f"{column}__gt": start}).annotate(step=Floor(position)).values_list("model", "step")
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
