"""What a lead may hand down to a child team: never more than the parent has."""

from collections.abc import Iterator

from quotas.rules.amounts import ANY, show
from quotas.rules.policy import Problem
from quotas.rules.rulebook import Rulebook


def ceiling(rulebook: Rulebook, team: str, model: str) -> int | None:
    """The most of a model that the team's own rows allow. None is no ceiling."""
    rows = rulebook.limits[team]
    if model == ANY and ANY not in rows:
        return None if None in rows.values() else sum(filter(None, rows.values()))
    if model not in rows and ANY not in rows:
        return 0
    return min((limit for row in (model, ANY) if (limit := rows.get(row)) is not None), default=None)


def beyond_parent(rulebook: Rulebook, team: str, model: str, limit: int | None) -> str | None:
    """Why only an administrator may give the team this limit. With no limit of its own, it has its parent's."""
    parent = rulebook.teams[team].parent
    if not parent or not rulebook.limits[parent]:
        return f"{team} has no parent with a quota to divide"
    most = ceiling(rulebook, parent, model)
    if most is not None and limit is not None and limit > most:
        return f"{show(limit)} is above the {show(most)} that {parent} may use of {_spoken(model)}"
    return None


def faults_of_division(old: Rulebook, new: Rulebook, team: str) -> Iterator[Problem]:
    parent = str(new.teams[team].parent)
    if not new.limits[parent]:
        yield Problem(("teams", team, "quotas"), f"{parent} has no quota to divide; ask an administrator")
        return
    for index, row in enumerate(new.teams[team].quotas):
        limit = new.limits[team][row.model]
        lowered = limit is not None and limit <= (old.limits[team].get(row.model) or 0)
        if not lowered and (cause := beyond_parent(new, team, row.model, limit)):
            yield Problem(("teams", team, "quotas", index, "limit"), cause)
    for model, amount in sorted(new.guarantees[parent].items(), key=lambda pair: pair[0] == ANY):
        if amount > (had := old.guarantees[parent].get(model, 0)):
            cause = f"{parent} is guaranteed {show(had)} of {_spoken(model)}, and this would promise {show(amount)}"
            yield Problem(("teams", team, "quotas"), cause)
            return


def lost_guarantees(old: Rulebook, new: Rulebook, team: str) -> Iterator[str]:
    """A guarantee that is only the sum of the children's shrinks with theirs, and a lead cannot raise it again."""
    parent = str(new.teams[team].parent)
    for model, had in old.guarantees[parent].items():
        if model != ANY and (left := new.guarantees[parent].get(model, 0)) < had:
            yield (
                f"{parent}'s {model} guarantee is the sum of its children's, so it falls from {show(had)} to "
                f"{show(left)}; only an administrator can raise it again, or state it so that it stays"
            )


def _spoken(model: str) -> str:
    return "all models together" if model == ANY else model
