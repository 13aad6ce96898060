"""Where a budget stands, whom it blocks, and where it is heading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    def share(self) -> str:
        return f"{f'{self.percent:,}%' if self.budget.limit else 'all'} of its {self.title}"

    @property
    def left(self) -> Decimal:
        return max(Decimal(0), self.budget.limit - self.spent)

    @property
    def reached(self) -> int:
        """The highest warning's percentage, or 0."""
        return max((percent for percent in WARNING_PERCENTS if self.spent >= self._mark(percent)), default=0)

    def mark_key(self, percent: int) -> str:
        """Another amount or period is another budget, and warns afresh."""
        return f"{self.team}: {percent}% of the {self.title} from {self.period.since.isoformat()}"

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


class Block(NamedTuple):
    reason: str
    enforced: bool  # the team is not in observe mode


class Turn(NamedTuple):
    """A block starts, ends, or goes on for another reason."""

    teams: list[str]  # the others are beneath the first
    was_blocked: bool
    cause: Standing | None  # None if it ends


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
    """The reason for each team that is blocked, or would be out of observe mode."""
    reasons = {}
    for team, cause in causes(policy_index, standings).items():
        owner = "its" if cause.team == team else f"{cause.team}'s"
        reasons[team] = f"{owner} {cause.title} is spent until {cause.period.until.astimezone(zone):%Y-%m-%d}"
    return reasons


def causes(policy_index: PolicyIndex, standings: Iterable[Standing]) -> dict[str, Standing]:
    """For each team that a spent budget binds, the one that blocks it longest."""
    by_end = sorted(standings, key=lambda item: item.period.until)
    spent = {item.team: item for item in by_end if item.budget.action == "block" and not item.left}
    return {
        team: max(binding, key=lambda item: item.period.until)
        for team in (policy_index.teams if spent else ())
        if (binding := [spent[name] for name in bound_by(policy_index, team) if name in spent])
    }


def turns(
    policy_index: PolicyIndex, before: Mapping[str, Block], after: Mapping[str, Block], standings: Iterable[Standing]
) -> list[Turn]:
    """One for each branch of the tree whose teams fare alike. A deleted team has none."""
    old, new = ({team: block.reason for team, block in side.items() if block.enforced} for side in (before, after))
    why = causes(policy_index, standings)
    fates = {
        team: (team in old, why[team] if team in new else None)
        for team in policy_index.teams
        if old.get(team) != new.get(team)
    }
    branches = defaultdict(list)
    for team in sorted(fates, key=lambda name: (len(policy_index.chain(name)), name)):
        top = next(name for name in reversed(policy_index.chain(team)) if fates.get(name) == fates[team])
        branches[top].append(team)
    return [Turn(teams, *fates[top]) for top, teams in branches.items()]


def marks(standings: Iterable[Standing]) -> set[str]:
    return {item.mark_key(percent) for item in standings for percent in WARNING_PERCENTS if percent <= item.reached}


def _time_to_spend(amount: Decimal | None, per_hour: Decimal, within: Period) -> datetime | None:
    if not amount or amount >= per_hour * _hours(within.until - within.since):
        return None
    return within.since + HOUR * float(amount / per_hour)


def _hours(time: timedelta) -> Decimal:
    return Decimal(str(time / HOUR))
