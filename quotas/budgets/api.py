"""How far each budget is spent."""

from typing import Literal

from django.http import QueryDict
from django.urls import path

from portal.api.operations import operation, route
from portal.api.shapes import LocalTime, Paged, Shape, TextOrNull, described, local_time_at, read_from
from quotas.access.rules import Viewer
from quotas.budgets import queries as budgets


class BudgetStanding(Shape):
    team: str
    period: Literal["week", "month", "quarter"] = local_time_at("budget", "period")
    action: Literal["warn", "block"] = local_time_at("budget", "action")
    unit: str = described("`GPU-hours`, or the currency.")
    limit: float = local_time_at("budget", "limit")
    spent: float = described("With the teams that were beneath it at the time.")
    unpriced_gpu_hours: float = read_from("unpriced", "What a budget in money could not count.")
    since: LocalTime = local_time_at("period", "since")
    until: LocalTime = local_time_at("period", "until")
    blocks: bool = described("It stops new pods now. Never in observe mode.")


class BudgetStandingPage(Paged):
    results: list[BudgetStanding] = read_from("items")
    blocked: dict[str, str] = described("The reason for each team whose new pods wait, also for an ancestor's budget.")


class SpendingPoint(Shape):
    at: LocalTime
    spent: float


class BudgetForecast(Shape):
    spent: float = described("By the end of the period, at the pace of the last week.")
    runs_out_at: LocalTime | None


class BudgetBurnDown(Shape):
    standing: BudgetStanding
    points: list[SpendingPoint]
    forecast: BudgetForecast


class TeamBudgets(Shape):
    block: TextOrNull = described("Why the team's new pods wait, or would out of observe mode.")
    budgets: list[BudgetBurnDown] = described("Its own, then those of the ancestors that can block it.")


@operation(BudgetStandingPage)
def list_budgets(viewer: Viewer, query: QueryDict) -> object:
    """List budgets, the most spent first."""
    return budgets.list_budgets(viewer, query)


@operation(TeamBudgets)
def get_team_budgets(viewer: Viewer, name: str) -> object:
    """Get the budgets that bind a team, day by day and with a forecast."""
    return budgets.team_budgets(viewer, name)


urlpatterns = [
    path("budgets/", route(get=list_budgets)),
    path("teams/<str:name>/budgets/", route(get=get_team_budgets)),
]
