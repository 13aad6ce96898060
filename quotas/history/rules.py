"""The tree of teams and the currency through time, worked out backwards from today's policy and the changes to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from quotas.common.periods import ALL_TIME, Period, joined, overlap
from quotas.common.timeline import Timeline
from quotas.planner.policy_index import PolicyIndex

TeamTimes = Mapping[str, Sequence[Period]]
"""For each team's name, the times in which its use is meant, in order."""


class PastChange(NamedTuple):
    """Of a team's parent or, with no team, of the currency. None means that the team did not exist."""

    at: datetime
    team: str
    before: str | None
    after: str | None


class Position(NamedTuple):
    """Where a team stood in the tree for a time."""

    period: Period
    chain: tuple[str, ...]  # the team, then its ancestors upwards
    surviving: tuple[str, ...]  # those of them that exist today, and are not just namesakes of today's teams

    def is_within(self, teams: Collection[str], start: str = "") -> bool:
        """Was the team, or its ancestor `start`, one of these teams of today or beneath one?"""
        chain = self.chain[self.chain.index(start) :] if start else self.chain
        return any(name in teams and name in self.surviving for name in chain)


class _Step(NamedTuple):
    period: Period
    parent: str
    survives: bool


class History:
    def __init__(self, policy_index: PolicyIndex, changes: Iterable[PastChange]) -> None:
        """`changes` are in the order in which they were made."""
        self.policy_index = policy_index
        by_team: dict[str, list[PastChange]] = defaultdict(list)
        for change in changes:
            earlier = by_team[change.team]  # a write reads the clock before it waits for the lock
            earlier.append(change._replace(at=max(change.at, earlier[-1].at)) if earlier else change)
        self.currencies = _currencies(by_team.pop("", []), policy_index.policy.settings.currency)
        self.deleted_at = {team: own[-1].at for team, own in by_team.items() if team not in policy_index.teams}
        self.reused_at = {
            team: at for team, own in by_team.items() if team in policy_index.teams and (at := _reuse(own))
        }
        self._steps = {
            team: self._steps_of(team, by_team.get(team, [])) for team in (*policy_index.teams, *self.deleted_at)
        }
        self._positions: dict[str, list[Position]] = {}

    @cached_property
    def moments(self) -> list[datetime]:
        """When a team moved, a name was used again, or the currency changed."""
        moves = {step.period.since for steps in self._steps.values() for step in steps[1:]}
        return sorted((moves | set(self.currencies.changes)) - {ALL_TIME.since})

    def positions(self, team: str) -> list[Position]:
        """They cover all time, since a pod may turn out to have run before its team was created."""
        if team not in self._positions:
            self._positions[team] = list(self._walk_up(team, ALL_TIME, ()))
        return self._positions[team]

    def position_at(self, team: str, moment: datetime) -> Position:
        return next(position for position in self.positions(team) if moment < position.period.until)

    def times(self, wanted: Callable[[Position], bool], *also: str) -> TeamTimes:
        """Of all teams that there have been, and of the names in `also`. A move always starts a new period."""
        found = {team: [p.period for p in self.positions(team) if wanted(p)] for team in (*self._steps, *also)}
        return {team: periods for team, periods in found.items() if periods}

    def select(self, own: Collection[str] | None, *, team: str | None = None, under: str | None = None) -> TeamTimes:
        """The use that was made within today's teams `own`, or anywhere. The filters take names as they were then."""

        def wanted(position: Position) -> bool:
            named = team in (None, position.chain[0]) and under in (None, *position.chain)
            return named and (own is None or position.is_within(own, under or ""))

        times = self.times(wanted, *(name for name in (team, under) if name is not None))
        return {name: joined(periods) for name, periods in times.items()}

    def _steps_of(self, team: str, changes: Sequence[PastChange]) -> list[_Step]:
        """While no team has the name, it stays where it last was, so that a deletion divides no period."""
        today = self.policy_index.teams.get(team)
        parents = [*(change.before for change in changes), today.parent or "" if today else None]
        parent = next((name for name in parents if name is not None), "")
        bounds = pairwise([ALL_TIME.since, *(change.at for change in changes), ALL_TIME.until])
        steps: list[_Step] = []
        for (since, until), stated in zip(bounds, parents, strict=True):
            parent = parent if stated is None else stated
            survives = today is not None and since >= self.reused_at.get(team, since)
            if since < until:
                start = steps.pop().period.since if steps and steps[-1][1:] == (parent, survives) else since
                steps.append(_Step(Period(start, until), parent, survives))
        return steps

    def _walk_up(self, team: str, period: Period, beneath: tuple[str, ...]) -> Iterator[Position]:
        for step in self._steps.get(team) or [_Step(ALL_TIME, "", False)]:
            if not (part := overlap(step.period, period)):
                continue
            own = (team,) if step.survives else ()
            if step.parent and step.parent not in beneath:  # a record with gaps may describe a circle
                for above in self._walk_up(step.parent, part, (*beneath, team)):
                    yield Position(above.period, (team, *above.chain), own + above.surviving)
            else:
                yield Position(part, (team,), own)


def by_period(times: TeamTimes, within: Period) -> dict[Period, list[str]]:
    teams = defaultdict(list)
    for team, periods in times.items():
        for period in periods:
            if part := overlap(period, within):
                teams[part].append(team)
    return dict(teams)


def _reuse(changes: Sequence[PastChange]) -> datetime | None:
    """When today's team took the name over from an earlier one."""
    ends = (c.at for index, c in enumerate(changes) if c.after is None or (index and c.before is None))
    return max(ends, default=None)


def _currencies(changes: Sequence[PastChange], present: str) -> Timeline[str]:
    real = [change for change in changes if change.before != change.after]
    names = [*(change.before or present for change in real), present]
    starts = [ALL_TIME.since, *(change.at for change in real)]
    return Timeline([(since, None, name) for since, name in zip(starts, names, strict=True)]).simplified()
