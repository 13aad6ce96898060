"""Where a budget stands, whom it blocks, and where it is heading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from typing import NamedTuple

from quotas.common.periods import Period
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.spec import Budget

WARNING_PERCENTS = (80, 100)
PACE_DAYS = 7
HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Standing:
    """Figures are in the budget's unit, and include the team's descendants."""

    team: str
    budget: Budget
    period: Period
    currency: str
    spent: Decimal
    unpriced: float  # GPU-hours that a budget in money cannot count
    observed: bool  # every team that it counts is in observe mode

    @property
    def unit(self) -> str:
        return "GPU-hours" if self.budget.cost is None else self.currency

    @property
    def title(self) -> str:
        return f"{self.budget.period}ly budget of {self.amount}"

    @property
    def amount(self) -> str:
        return f"{self.budget.limit:,f} {self.unit}"

    @property
    def percent(self) -> int:
        return int(100 * self.spent / self.budget.limit) if self.budget.limit else 100

    @property
    def left(self) -> Decimal:
        return max(Decimal(0), self.budget.limit - self.spent)

    @property
    def reached(self) -> int:
        """The highest warning's percentage, or 0."""
        return max((percent for percent in WARNING_PERCENTS if self.spent >= self._mark(percent)), default=0)

    @property
    def can_block(self) -> bool:
        return self.budget.action == "block" and not self.observed

    @property
    def blocks(self) -> bool:
        return self.can_block and not self.left

    def next_change(self, now: datetime, per_hour: Decimal) -> datetime:
        """When it reaches another mark at this rate, or its period turns."""
        ahead = (self._mark(percent) - self.spent for percent in WARNING_PERCENTS if percent > self.reached)
        return _time_to_spend(next(ahead, None), per_hour, Period(now, self.period.until)) or self.period.until

    def _mark(self, percent: int) -> Decimal:
        return self.budget.limit * percent / 100


class Point(NamedTuple):
    at: datetime
    spent: Decimal  # since the period began


@dataclass(frozen=True)
class Forecast:
    spent: Decimal  # by the period's end
    runs_out_at: datetime | None  # if that is still to come in this period


def forecast(standing: Standing, points: Sequence[Point]) -> Forecast:
    """At the pace of the last days. `points` are the period's start, each midnight, and now."""
    began = max((index for index, point in enumerate(points) if not point.spent), default=0)
    start, now = points[max(began, len(points) - PACE_DAYS - 2)], points[-1]
    pace = (now.spent - start.spent) / _hours(now.at - start.at) if now.at > start.at else Decimal(0)
    rest = Period(now.at, standing.period.until)
    return Forecast(now.spent + pace * _hours(rest.until - rest.since), _time_to_spend(standing.left, pace, rest))


def bound_by(policy_index: PolicyIndex, team: str) -> Iterator[str]:
    """The teams whose budgets can block this one."""
    for name in policy_index.chain(team):
        yield name
        if policy_index.teams[name].budget_exempt:
            return


def blocks(policy_index: PolicyIndex, standings: Iterable[Standing], zone: tzinfo) -> dict[str, str]:
    """The reason for each team that is blocked, or would be out of observe mode. It names the longest block."""
    by_end = sorted(standings, key=lambda item: item.period.until)
    spent = {item.team: item for item in by_end if item.budget.action == "block" and not item.left}
    reasons = {}
    for team in policy_index.teams if spent else ():
        if causes := [spent[name] for name in bound_by(policy_index, team) if name in spent]:
            cause = max(causes, key=lambda item: item.period.until)
            owner = "its" if cause.team == team else f"{cause.team}'s"
            reasons[team] = f"{owner} {cause.title} is spent until {cause.period.until.astimezone(zone):%Y-%m-%d}"
    return reasons


def _time_to_spend(amount: Decimal | None, per_hour: Decimal, within: Period) -> datetime | None:
    if not amount or amount >= per_hour * _hours(within.until - within.since):
        return None
    return within.since + HOUR * float(amount / per_hour)


def _hours(time: timedelta) -> Decimal:
    return Decimal(str(time / HOUR))
