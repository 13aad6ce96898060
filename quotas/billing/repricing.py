"""What a corrected price changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from quotas.billing.rules import GPU_HOUR, DatedPrice, Tariff, Use
from quotas.common.periods import Period, divided
from quotas.common.printing import some


@dataclass
class Repricing:
    """Of the use of the price's model in its time, and on its pool's nodes if it has one."""

    gpu_hours: float = 0  # whose price changed
    cost_before: Decimal = Decimal(0)  # of those
    cost_after: Decimal = Decimal(0)
    same_gpu_hours: float = 0  # that had this price already
    priced_by_pools: dict[str, float] = field(default_factory=dict)  # GPU-hours that keep another pool's price


def repricing(price: DatedPrice, period: Period, old: Tariff, new: Tariff, uses: Iterable[Use]) -> Repricing:
    timelines = (line for tariff in (old, new) for (_, model), line in tariff.prices.items() if model == price.model)
    parts = divided(period, sorted({moment for line in timelines for moment in line.changes}))
    hours: dict[tuple[Period, tuple[str, ...]], float] = defaultdict(float)
    for use in uses:
        if not price.pool or price.pool in use.pools:
            for part in parts:
                if (seconds := (min(part.until, use.until) - max(part.since, use.since)).total_seconds()) > 0:
                    hours[part, tuple(use.pools)] += use.amount * seconds / GPU_HOUR
    found = Repricing()
    for (part, pools), time in hours.items():
        prices = new.prices_at(part.since)
        before, after = old.prices_at(part.since).of(price.model, pools), prices.of(price.model, pools)
        if before != after:
            found.gpu_hours += time
            found.cost_before += (before or 0) * Decimal(str(time))
            found.cost_after += (after or 0) * Decimal(str(time))
        if after != price.per_hour:
            pool = prices.pricing_pool(price.model, pools)
            found.priced_by_pools[pool] = found.priced_by_pools.get(pool, 0) + time
        elif before == after:
            found.same_gpu_hours += time
    return found


def describe(price: DatedPrice, effect: Repricing) -> Iterator[str]:
    if effect.gpu_hours:
        before, after = (f"{cost:,.2f} {price.currency}" for cost in (effect.cost_before, effect.cost_after))
        yield f"{effect.gpu_hours:,.2f} GPU-hours now cost {after} in place of {before}, in reports and budgets."
    elif effect.same_gpu_hours:
        yield f"No cost changed: {effect.same_gpu_hours:,.2f} GPU-hours had this price already."
    elif effect.priced_by_pools:
        yield "No cost changed."
    else:
        yield f"No cost changed: no {price.model} was used{f' in {price.pool}' * bool(price.pool)} in that time."
    if pools := effect.priced_by_pools:
        yield (
            f"{sum(pools.values()):,.2f} GPU-hours have the {'higher ' * bool(price.pool)}price of a pool "
            f"({some(sorted(pools))}). To change them, correct that pool's price."
        )
