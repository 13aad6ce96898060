"""From charges to GPU-hours and money."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from quotas.rules.amounts import GPU
from quotas.rules.periods import Period

GPU_HOUR = GPU * 3600  # in amount-seconds
NO_POOL = ""

Value = TypeVar("Value")


@dataclass(frozen=True)
class Prices:
    """Of one moment, by pool and model."""

    per_hour: Mapping[tuple[str, str], Decimal | None]

    def of(self, model: str, pools: Sequence[str]) -> Decimal | None:
        """A pool's price comes before the model's. Of several pools', the highest."""
        overrides = [price for pool in pools if (price := self.per_hour.get((pool, model))) is not None]
        return max(overrides) if overrides else self.per_hour.get((NO_POOL, model))


class Timeline(Generic[Value]):
    """A value that changes in steps. Where entries overlap, the later in the list holds."""

    def __init__(self, entries: Sequence[tuple[datetime, datetime | None, Value]] = ()) -> None:
        self.changes = sorted({moment for since, until, _ in entries for moment in (since, until) if moment})
        self._values: list[Value | None] = [None] * (len(self.changes) + 1)
        for since, until, value in entries:
            first = bisect_right(self.changes, since)
            end = bisect_right(self.changes, until) if until else len(self._values)
            self._values[first:end] = [value] * (end - first)

    def at(self, moment: datetime) -> Value | None:
        return self._values[bisect_right(self.changes, moment)]

    def steps(self, period: Period) -> Iterator[tuple[Period, Value | None]]:
        for since, until in pairwise([period.since, *_between(self.changes, *period), period.until]):
            yield Period(since, until), self.at(since)


class Use(NamedTuple):
    """A charge, as far as it lies in the time asked for."""

    team: str
    namespace: str
    model: str
    pools: Sequence[str]
    amount: int
    since: datetime
    until: datetime
    estimated: bool  # it ends at `until`, as far as is known


class Item(NamedTuple):
    """What use is summed by."""

    team: str = ""
    cost_center: str = ""
    namespace: str = ""
    model: str = ""
    price: Decimal | None = None


class Entry(NamedTuple):
    since: datetime  # tells which day or month it is in
    item: Item
    amount_seconds: float
    estimates: int


class Tariff:
    """Prices and cost centres through time."""

    def __init__(
        self, prices: Mapping[tuple[str, str], Timeline[Decimal]], cost_centers: Mapping[str, Timeline[str]]
    ) -> None:
        self.prices = prices
        self.cost_centers = cost_centers
        self._combined: dict[tuple[str, ...], Timeline[Decimal | None]] = {}

    def meter(self, use: Use, cuts: Sequence[datetime] = ()) -> Iterator[Entry]:
        """An entry for each stretch with one price and one cost centre that crosses none of the sorted `cuts`."""
        prices, centers = self._prices_of(use.model, use.pools), self.cost_centers.get(use.team, _NEVER)
        changes = (cuts, prices.changes, centers.changes)
        inside = {at for moments in changes for at in _between(moments, use.since, use.until)}
        for since, until in pairwise([use.since, *sorted(inside), use.until]):
            item = Item(use.team, centers.at(since) or "", use.namespace, use.model, prices.at(since))
            yield Entry(since, item, use.amount * (until - since).total_seconds(), use.estimated and until == use.until)

    def by_cost_center(self, use: Use) -> Iterator[tuple[str, Use]]:
        for (since, until), name in self.cost_centers.get(use.team, _NEVER).steps(Period(use.since, use.until)):
            yield name or "", use._replace(since=since, until=until, estimated=use.estimated and until == use.until)

    def _prices_of(self, model: str, pools: Sequence[str]) -> Timeline[Decimal | None]:
        key = (model, *pools)
        if key not in self._combined:
            parts = {(pool, model): self.prices.get((pool, model), Timeline()) for pool in (NO_POOL, *pools)}
            moments = sorted({moment for part in parts.values() for moment in part.changes})
            self._combined[key] = Timeline(
                [(at, None, Prices({k: part.at(at) for k, part in parts.items()}).of(model, pools)) for at in moments]
            )
        return self._combined[key]


class Total:
    """Time is kept for each price, and multiplied only at the end."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.by_price: dict[Decimal | None, float] = defaultdict(float)
        self.estimates = 0
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.by_price[entry.item.price] += entry.amount_seconds
        self.estimates += entry.estimates

    @property
    def gpu_hours(self) -> float:
        return sum(self.by_price.values()) / GPU_HOUR

    @property
    def unpriced_gpu_hours(self) -> float:
        return self.by_price.get(None, 0) / GPU_HOUR

    @property
    def cost(self) -> Decimal:
        priced = (price * Decimal(str(time)) for price, time in self.by_price.items() if price)
        return sum(priced, Decimal(0)) / GPU_HOUR


def condensed(entries: Iterable[Entry], starts: Sequence[datetime]) -> list[Entry]:
    """One entry for each item in each of the periods that begin at the sorted `starts`."""
    sums: dict[tuple[datetime, Item], tuple[float, int]] = {}
    for entry in entries:
        key = starts[bisect_right(starts, entry.since) - 1], entry.item
        time, estimates = sums.get(key, (0, 0))
        sums[key] = time + entry.amount_seconds, estimates + entry.estimates
    return [Entry(*key, *values) for key, values in sums.items()]


def _between(moments: Sequence[datetime], since: datetime, until: datetime) -> Sequence[datetime]:
    return moments[bisect_right(moments, since) : bisect_left(moments, until)]


_NEVER: Timeline[str] = Timeline()
