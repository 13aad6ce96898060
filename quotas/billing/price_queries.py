"""What GPUs have cost."""

from itertools import groupby
from operator import itemgetter

from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.access.services import require_overview
from quotas.billing import metering
from quotas.billing.prices import read_tariff
from quotas.billing.rules import DatedPrice
from quotas.common.paging import Page, paginate
from quotas.common.periods import ALL_TIME, Period
from quotas.history.services import current_history


def list_prices(viewer: Viewer, query: QueryDict) -> Page[DatedPrice]:
    """As they are billed, corrections included. Those in force come first, then the newest."""
    require_overview(viewer)
    rows: list[DatedPrice] = []
    currencies = metering.currencies(current_history(), metering.closed_months())
    for (pool, model), timeline in sorted(read_tariff(ALL_TIME, currencies).prices.items()):
        for price, steps in groupby(timeline.steps(ALL_TIME), key=itemgetter(1)):
            periods = [period for period, _ in steps]
            if price is None:
                continue
            for (since, until), currency in currencies.steps(Period(periods[0].since, periods[-1].until)):
                end = None if until == ALL_TIME.until else until
                rows.append(DatedPrice(model, pool, price, currency or "", since, end))
    return paginate(query, sorted(rows, key=lambda row: row.until or ALL_TIME.until, reverse=True))
