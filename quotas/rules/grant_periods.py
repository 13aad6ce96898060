"""Limits as grants come and go, and how long a grant that a lead approved stays within the parent's."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from quotas.rules import delegation
from quotas.rules.limits import most_allowed
from quotas.rules.rulebook import Extra, Rulebook


@dataclass(frozen=True)
class DatedGrant:
    team: str
    model: str
    amount: int
    since: datetime
    until: datetime
    id: int = 0  # in the order of approval
    within_parent: bool = False  # a lead approved it, out of what the parent has


def rulebooks_during(
    rulebook: Rulebook, grant: DatedGrant, others: Collection[DatedGrant]
) -> Iterator[tuple[datetime, Rulebook]]:
    """The limits of the grant's team and its ancestors: at its start, and whenever another starts or ends in it."""
    chain = rulebook.chain(grant.team)
    relevant = [other for other in others if other.team in chain]
    dates = {date for other in relevant for date in (other.since, other.until) if grant.since < date < grant.until}
    for moment in sorted({grant.since, *dates}):
        yield moment, _at(rulebook, grant.team, [*relevant, grant], moment)


def beyond_parent(
    rulebook: Rulebook, grant: DatedGrant, others: Collection[DatedGrant]
) -> Iterator[tuple[datetime, str]]:
    """Each moment from which the grant takes its team past what the parent has, with the cause."""
    for moment, then in rulebooks_during(rulebook, grant, others):
        limit = most_allowed(then, grant.team, grant.model)
        if cause := delegation.beyond_parent(then, grant.team, grant.model, limit):
            yield moment, cause


def shares_ending_with(
    rulebook: Rulebook, ended: DatedGrant, others: Sequence[DatedGrant], now: datetime
) -> dict[int, datetime]:
    """The new end, by id, of each grant beneath that a lead approved and that no longer fits without `ended`.

    Of two grants that fit only one at a time, the one approved first stays.
    """
    before, after, ends = [ended, *others], {grant.id: grant for grant in others}, {}
    beneath = set(rulebook.subtree(ended.team)[1:])
    shares = [grant for grant in others if grant.within_parent and grant.team in beneath]
    for share in sorted(shares, key=lambda grant: (len(rulebook.chain(grant.team)), grant.id)):
        parent = rulebook.chain(share.team)[1]
        counted = [grant for grant in after.values() if grant.team != share.team or grant.id < share.id]
        for moment, _ in beyond_parent(rulebook, replace(share, since=max(share.since, now)), counted):
            had, has = (
                most_allowed(_at(rulebook, parent, grants, moment), parent, share.model) for grants in (before, counted)
            )
            if had != has:
                ends[share.id] = moment if moment > share.since else now
                after[share.id] = replace(share, until=ends[share.id])
                break
    return ends


def _at(rulebook: Rulebook, team: str, grants: Collection[DatedGrant], moment: datetime) -> Rulebook:
    """With the team and its ancestors alone, so that it is cheap however many teams there are."""
    chain = rulebook.chain(team)
    extras = [
        Extra(grant.team, grant.model, grant.amount)
        for grant in grants
        if grant.team in chain
        and grant.since <= moment < grant.until
        and rulebook.can_take_grant(grant.team, grant.model)
    ]
    teams = tuple(rulebook.teams[name] for name in chain)
    return Rulebook(rulebook.policy.model_copy(update={"teams": teams}), extras)
