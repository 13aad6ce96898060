"""A budget's bar and burn-down chart, as SVG that stretches to its box."""

from datetime import datetime
from decimal import Decimal

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from quotas.budgets.queries import BurnDown
from quotas.budgets.rules import WARNING_PERCENTS, Standing

register = template.Library()

_LINE = (
    '<polyline class="{}" points="{}" fill="none" stroke="currentColor" stroke-width="{}" stroke-dasharray="{}" '
    'stroke-opacity="{}" vector-effect="non-scaling-stroke"/>'
)
_CHART = (
    '<svg class="d-block" width="100%" height="150" viewBox="0 0 100 100" preserveAspectRatio="none" '
    'overflow="visible" role="img" aria-label="What is left of the budget over its period, with a forecast">'
    '<polygon class="{}" points="{}" fill="currentColor" fill-opacity=".12"/>{}</svg>'
)


@register.filter
def budget_bar(standing: Standing) -> SafeString:
    kind = {0: "guaranteed", 100: "over"}.get(standing.reached, "borrowed")
    bar = '<svg class="bar" aria-hidden="true"><rect class="{}" width="{}%" height="100%"/></svg>'
    return format_html(bar, kind, min(standing.percent, 100))


@register.filter
def burn_down(item: BurnDown) -> SafeString:
    standing, now, forecast = item.standing, item.points[-1], item.forecast
    (since, until), limit = standing.period, standing.budget.limit

    def place(at: datetime, spent: Decimal) -> str:
        return f"{100 * ((at - since) / (until - since)):.2f},{100 * min(spent, limit) / limit if limit else 100:.2f}"

    past = " ".join(place(*point) for point in item.points)
    ahead = [now, *([(forecast.runs_out_at, limit)] if forecast.runs_out_at else []), (until, forecast.spent)]
    tone = {0: "info", 100: "bad"}.get(standing.reached, "warn")
    lines = [
        *(("text-secondary", f"0,{level} 100,{level}", 1, "none", 0.25) for level in (0, *WARNING_PERCENTS)),
        ("text-secondary", "0,0 100,100", 1, "2 4", 0.6),
        (tone, " ".join(place(*point) for point in ahead), 2, "6 5", 0.8),
        (tone, past, 2, "none", 1),
    ]
    return format_html(_CHART, tone, f"{past} {place(now.at, limit)} 0,100", format_html_join("", _LINE, lines))
