"""What GPUs have cost."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from operator import itemgetter

from django.http import QueryDict

from quotas.queries.paging import Page, paginate
from quotas.rules.access import Viewer
from quotas.rules.periods import Period
from quotas.services.access import require_overview
from quotas.services.prices import read_tariff

ALL_TIME = Period(datetime(1900, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC))


@dataclass(frozen=True)
class DatedPrice:
    model: str
    pool: str
    per_hour: Decimal
    since: datetime
    until: datetime | None


def list_prices(viewer: Viewer, query: QueryDict) -> Page[DatedPrice]:
    """As they are billed, corrections included. Those in force come first, then the newest."""
    require_overview(viewer)
    rows: list[DatedPrice] = []
    for (pool, model), timeline in sorted(read_tariff(ALL_TIME).prices.items()):
        for price, steps in groupby(timeline.steps(ALL_TIME), key=itemgetter(1)):
            periods = [period for period, _ in steps]
            since, until = periods[0].since, periods[-1].until
            if price is not None:
                rows.append(DatedPrice(model, pool, price, since, None if until == ALL_TIME.until else until))
    return paginate(query, sorted(rows, key=lambda row: row.until or ALL_TIME.until, reverse=True))
