"""Budgets as people see them."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import accumulate

from django.http import QueryDict
from django.utils import timezone

from quotas.access.rules import Viewer
from quotas.access.services import visible_team
from quotas.billing.rules import Total
from quotas.budgets import services as budgets
from quotas.budgets.rules import Forecast, Point, Standing, bound_by, forecast
from quotas.common.paging import Page, paginate
from quotas.common.periods import Period, days_in
from quotas.history.services import history_of
from quotas.ledger import state
from quotas.planner.policy_index import PolicyIndex


@dataclass(frozen=True)
class BurnDown:
    standing: Standing
    points: list[Point]
    forecast: Forecast


@dataclass(frozen=True)
class TeamBudgets:
    team: str
    budgets: list[BurnDown]  # its own, then those of the ancestors that can block it
    block: str


@dataclass(frozen=True)
class BudgetPage(Page[Standing]):
    blocked: dict[str, str]

    @property
    def blocked_by_reason(self) -> dict[str, list[str]]:
        teams: dict[str, list[str]] = {}
        for team, reason in self.blocked.items():
            teams.setdefault(reason, []).append(team)
        return teams


def team_budgets(viewer: Viewer, name: str) -> TeamBudgets:
    ledger = state.read_ledger()
    policy_index = state.snapshot_at(ledger).policy_index
    visible_team(viewer, policy_index, name)
    found = budgets.standings(policy_index, bound_by(policy_index, name), ledger.now)
    burn_downs = [_burn_down(policy_index, standing, ledger.now) for standing in found]
    return TeamBudgets(name, burn_downs, budgets.read_blocks().get(name, "") if found else "")


def list_budgets(viewer: Viewer, query: QueryDict) -> BudgetPage:
    policy_index = state.current_snapshot().policy_index
    return BudgetPage(**vars(paginate(query, _standings(viewer))), blocked=_blocked(viewer, policy_index))


def warnings(viewer: Viewer) -> Iterator[tuple[str, str]]:
    """A team and a sentence for each budget that is nearly or wholly spent, the worst first."""
    found = _standings(viewer)
    policy_index = state.current_snapshot().policy_index
    stopped = {standing.team for standing in found if standing.blocks}
    blocked = _blocked(viewer, policy_index)
    named = stopped | blocked.keys()
    for team, reason in blocked.items():
        if team not in stopped and named.isdisjoint(policy_index.chain(team)[1:]):  # by a budget that they do not see
            yield team, f"New GPU pods of {team} are blocked: {reason}."
    for standing in found:
        if standing.reached:
            share = "all" if standing.reached == 100 else f"{standing.percent}%"
            effect = " Its new GPU pods are blocked." if standing.blocks else ""
            yield standing.team, f"{standing.team} has spent {share} of its {standing.title}.{effect}"


def _blocked(viewer: Viewer, policy_index: PolicyIndex) -> dict[str, str]:
    """The reason for each team whose new pods wait now, parents first."""
    teams = (team for team in policy_index.blocks if viewer.sees(team) and not policy_index.observes(team))
    return {team: policy_index.blocks[team] for team in sorted(teams, key=lambda name: policy_index.chain(name)[::-1])}


def _standings(viewer: Viewer) -> list[Standing]:
    ledger = state.read_ledger()
    policy_index = state.snapshot_at(ledger).policy_index
    found = budgets.standings(policy_index, filter(viewer.sees, policy_index.teams), ledger.now)
    return sorted(found, key=lambda standing: (not standing.blocks, -standing.percent, standing.team))


def _burn_down(policy_index: PolicyIndex, standing: Standing, now: datetime) -> BurnDown:
    past = Period(standing.period.since, now)
    days = days_in(past, timezone.get_default_timezone())
    starts, totals = [day.since for day in days], [Total(standing.currency) for _ in days]
    for entry in budgets.meter_of(history_of(policy_index), [standing.team], past).entries(past, [], starts):
        totals[bisect_right(starts, entry.since) - 1].add(entry)
    spending = (budgets.measure(standing.budget, total) for total in totals)
    moments = [past.since, *(day.until for day in days)]
    points = [Point(*pair) for pair in zip(moments, accumulate(spending, initial=Decimal(0)), strict=True)]
    return BurnDown(standing, points, forecast(standing, points))
