"""The nodes that are over a load limit, by the fresh readings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from quotas.ledger.models.load import MetricReading
from quotas.planner import load as rules
from quotas.planner.load import Values
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Load

T = TypeVar("T")


@dataclass
class Derived(Generic[T]):
    """Something worked out from the fresh readings. While they stay the same, it costs one query of their stamps."""

    derive: Callable[[Mapping[str, float], Mapping[str, Values]], T]
    cached: tuple[object, T] | None = None

    def get(self, load: Load, numbers: Mapping[str, float], now: datetime) -> T:
        periods = rules.periods(load)
        rows = MetricReading.objects.filter(name__in=numbers.keys() & periods.keys())
        fresh = {
            name: stamp
            for name, stamp, read_at in rows.values_list("name", "stamp", "read_at")
            if rules.is_fresh(periods[name], read_at, now)
        }
        key, cached = (list(numbers.items()), fresh), self.cached
        if cached is None or cached[0] != key:
            readings = dict(MetricReading.objects.filter(name__in=fresh).values_list("name", "values"))
            cached = self.cached = (key, self.derive(numbers, readings))
        return cached[1]


_over_limit = Derived(rules.over_limit)


def overloaded(snapshot: Snapshot, now: datetime) -> dict[str, str]:
    """Each node that is over a limit, with the metric. Callers share the result and must not change it."""
    load = snapshot.policy_index.policy.load
    limits = rules.limits(load)
    return _over_limit.get(load, limits, now) if limits else {}
