"""Limits as grants come and go, and how long a grant that a lead approved stays within the parent's."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from quotas.planner.limits import most_allowed
from quotas.planner.policy_index import Extra, PolicyIndex
from quotas.policy.editing import delegation
from quotas.policy.spec import Problem


@dataclass(frozen=True)
class DatedGrant:
    team: str
    model: str
    amount: int
    since: datetime
    until: datetime
    id: int = 0  # in the order of approval
    within_parent: bool = False  # a lead approved it, out of what the parent has


def policy_indexes_during(
    policy_index: PolicyIndex, grant: DatedGrant, others: Collection[DatedGrant]
) -> Iterator[tuple[datetime, PolicyIndex]]:
    """The limits of the grant's team and its ancestors: at its start, and whenever another starts or ends in it."""
    chain = policy_index.chain(grant.team)
    relevant = [other for other in others if other.team in chain]
    dates = {date for other in relevant for date in (other.since, other.until) if grant.since < date < grant.until}
    for moment in sorted({grant.since, *dates}):
        yield moment, _at(policy_index, grant.team, [*relevant, grant], moment)


def beyond_parent(
    policy_index: PolicyIndex, grant: DatedGrant, others: Collection[DatedGrant]
) -> Iterator[tuple[datetime, str]]:
    """Each moment from which the grant takes its team past what the parent has, with the cause."""
    for moment, then in policy_indexes_during(policy_index, grant, others):
        limit = most_allowed(then, grant.team, grant.model)
        if cause := delegation.beyond_parent(then, grant.team, grant.model, limit):
            yield moment, cause


def faults_of_raising(
    old: PolicyIndex, new: PolicyIndex, team: str, grants: Sequence[DatedGrant], now: datetime
) -> Iterator[Problem]:
    """A limit that a lead raises must stay within the parent's for as long as each of the team's grants lasts."""
    for grant in (grant for grant in grants if grant.team == team and new.can_take_grant(team, grant.model)):
        others = [other for other in grants if other is not grant]
        for moment, cause in beyond_parent(new, replace(grant, since=max(grant.since, now)), others):
            had, has = (most_allowed(_at(rules, team, grants, moment), team, grant.model) for rules in (old, new))
            if (has or 0) > (had or 0):
                yield Problem(("teams", team, "quotas"), f"with the grants from {moment:%Y-%m-%d %H:%M %Z}, {cause}")
                return


def shares_ending_with(
    policy_index: PolicyIndex, ended: DatedGrant, others: Sequence[DatedGrant], now: datetime
) -> dict[int, datetime]:
    """The new end, by id, of each grant beneath that a lead approved and that no longer fits without `ended`."""
    return _shares_ending(policy_index, set(policy_index.subtree(ended.team)[1:]), (), [ended, *others], others, now)


def shares_ending_on_move(
    policy_index: PolicyIndex, moved: Collection[str], grants: Sequence[DatedGrant], now: datetime
) -> dict[int, datetime]:
    """The same for teams that have a new parent in `policy index`, and for the teams beneath them."""
    teams = {name for team in moved for name in policy_index.subtree(team)}
    return _shares_ending(policy_index, teams, moved, grants, grants, now)


def _shares_ending(
    policy_index: PolicyIndex,
    teams: Collection[str],
    moved: Collection[str],
    before: Sequence[DatedGrant],
    left: Sequence[DatedGrant],
    now: datetime,
) -> dict[int, datetime]:
    """Of two grants that fit only one at a time, the one approved first stays."""
    after, ends = {grant.id: grant for grant in left}, {}
    shares = [grant for grant in left if grant.within_parent and grant.team in teams]
    for share in sorted(shares, key=lambda grant: (len(policy_index.chain(grant.team)), grant.id)):
        counted = [grant for grant in after.values() if grant.team != share.team or grant.id < share.id]
        for moment, _ in beyond_parent(policy_index, replace(share, since=max(share.since, now)), counted):
            if share.team in moved or (
                _parents_ceiling(policy_index, share, before, moment)
                != _parents_ceiling(policy_index, share, counted, moment)
            ):
                ends[share.id] = moment if moment > share.since else now
                after[share.id] = replace(share, until=ends[share.id])
                break
    return ends


def _parents_ceiling(
    policy_index: PolicyIndex, share: DatedGrant, grants: Collection[DatedGrant], moment: datetime
) -> int | None:
    parent = policy_index.chain(share.team)[1]
    return most_allowed(_at(policy_index, parent, grants, moment), parent, share.model)


def _at(policy_index: PolicyIndex, team: str, grants: Collection[DatedGrant], moment: datetime) -> PolicyIndex:
    """With the team and its ancestors alone, so that it is cheap however many teams there are."""
    chain = policy_index.chain(team)
    extras = [
        Extra(grant.team, grant.model, grant.amount)
        for grant in grants
        if grant.team in chain
        and grant.since <= moment < grant.until
        and policy_index.can_take_grant(grant.team, grant.model)
    ]
    teams = tuple(policy_index.teams[name] for name in chain)
    return PolicyIndex(policy_index.policy.model_copy(update={"teams": teams}), extras)
