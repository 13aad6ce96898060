"""What a lead may hand down to a child team: never more than the parent has."""

import fnmatch
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from quotas.planner.amounts import ANY, Amounts, by_model, show
from quotas.planner.limits import most_allowed
from quotas.planner.policy_index import Ownership, PolicyIndex, is_pattern
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Path, Problem, Team

KEYS_OF_A_NEW_CHILD = frozenset(["name", "parent", "members", "quotas", "namespaces"])


def beyond_parent(policy_index: PolicyIndex, team: str, model: str, limit: int | None) -> str | None:
    """Why only an administrator may give the team this limit. With no limit of its own, it has its parent's."""
    parent = policy_index.teams[team].parent
    if not parent or not policy_index.limits[parent]:
        return f"{team} has no parent with a quota to divide"
    return _above(policy_index, parent, model, limit)


def faults_of_division(
    old: PolicyIndex, new: PolicyIndex, parent: str, children: Collection[str], spare: Amounts
) -> Iterator[Problem]:
    """`children` are those whose quotas a lead has changed. The limits must hold without grants, and with them."""
    lasting = PolicyIndex(old.policy), PolicyIndex(new.policy)
    for child in children:
        if not new.teams[parent].quotas:
            yield Problem(("teams", child, "quotas"), f"{parent} has no quota to divide; ask an administrator")
            return
        yield from list(_faults_of_limits(*lasting, parent, child)) or (
            replace(problem, cause=f"with the grants in force, {problem.cause}")
            for problem in _faults_of_limits(old, new, parent, child)
        )
    if cause := _beyond_guarantee(old, new, parent, divisible(old, parent, spare)):
        raised = (
            c for c in children if Counter(_parts(new.guarantees[c])) - Counter(_parts(old.guarantees.get(c, {})))
        )
        yield Problem(("teams", next(raised, min(children)), "quotas"), cause)


def models_to_hand_down(policy_index: PolicyIndex, parent: str) -> list[str]:
    """Those for which a new child may have a row with no limit, and so share all that the parent has."""
    lasting = PolicyIndex(policy_index.policy)
    if not _beyond(lasting, parent, ANY, None):
        return [ANY]
    stated = {model for name in lasting.chain(parent) for model in lasting.limits[name]}
    return [model for model in sorted(stated) if not _beyond(lasting, parent, model, None)]


def divisible(policy_index: PolicyIndex, parent: str, spare: Amounts) -> Amounts:
    """The guarantee that the team's leads may divide."""
    return dict(Counter(policy_index.guarantees[parent]) + Counter(spare))


def spare_after(old: PolicyIndex, new: PolicyIndex, parent: str, spare: Amounts) -> Amounts:
    return dict(Counter(divisible(old, parent, spare)) - Counter(new.guarantees[parent]))


def lowered_guarantees(old: PolicyIndex, new: PolicyIndex, parent: str) -> Iterator[str]:
    """A guarantee that is only the sum of the children's shrinks with theirs."""
    before = old.guarantees[parent]
    fallen = {model: had for model, had in before.items() if new.guarantees[parent].get(model, 0) < had}
    for model, had in (by_model(fallen) or fallen).items():
        yield (
            f"{parent}'s guarantee of {_spoken(model)} is the sum of its children's, so it falls from {show(had)} to "
            f"{show(new.guarantees[parent].get(model, 0))}; a lead can give the rest to any of its children later"
        )


def faults_of_namespaces(snapshot: Snapshot, child: Team) -> Iterator[Problem]:
    """A lead hands down only what the parent owns through a pattern.

    A name in the parent's own list would have two owners, and one that it has through a selector would stay with the
    child after it was labelled for another team.
    """
    parent = snapshot.policy_index.teams[str(child.parent)]
    for index, name in enumerate(child.namespaces):
        matches = any(is_pattern(own) and fnmatch.fnmatchcase(name, own) for own in parent.namespaces)
        is_parents = matches and name not in parent.namespaces and snapshot.ownership(name) == Ownership(parent.name)
        if is_pattern(name) or not is_parents:
            cause = f"{name!r} is not a namespace that {parent.name} owns through a pattern; ask an administrator"
            yield Problem(("teams", child.name, "namespaces", index), cause)


def _faults_of_limits(old: PolicyIndex, new: PolicyIndex, parent: str, child: str) -> Iterator[Problem]:
    """What an administrator has allowed may stay or shrink, even if it is beyond the parent's."""
    had = old.limits.get(child, {})
    for index, row in enumerate(new.teams[child].quotas):
        model, limit = row.model, new.limits[child][row.model]
        kept = model in had and (limit == had[model] or (limit is not None and limit <= (had[model] or 0)))
        if kept and model != ANY:  # it still rises if the `any` row above it goes
            was, now = most_allowed(old, child, model), most_allowed(new, child, model)
            kept, limit = was is None or (now is not None and now <= was), limit if limit is None else now
        if not kept and (cause := _beyond(new, parent, model, limit)):
            yield Problem(("teams", child, "quotas", index, "limit"), cause)
    if had and not new.teams[child].quotas:
        yield from _faults_of_lifting(new, parent, child, ("teams", child, "quotas"))


def _faults_of_lifting(new: PolicyIndex, parent: str, team: str, path: Path) -> Iterator[Problem]:
    """A team without rows no longer restricts those beneath it."""
    for child in new.children.get(team, ()):
        for model, limit in new.limits[child].items():
            if cause := _beyond(new, parent, model, limit):
                yield Problem(path, f"without these rows, those of {child} would hold alone, and {cause}")
        if not new.limits[child]:
            yield from _faults_of_lifting(new, parent, child, path)


def _beyond(policy_index: PolicyIndex, parent: str, model: str, limit: int | None) -> str | None:
    """The parent has no more than the teams above it allow."""
    for name in (name for name in policy_index.chain(parent) if policy_index.limits[name]):
        if limit is None and model == ANY and ANY not in policy_index.limits[name]:
            return f"a row for any model needs a limit, since {name} may use only some models"
        if limit is None and most_allowed(policy_index, name, model) == 0:
            return f"a row with no limit is above the 0 that {name} may use of {_spoken(model)}"
        if cause := _above(policy_index, name, model, limit):
            return cause
    return None


def _above(policy_index: PolicyIndex, team: str, model: str, limit: int | None) -> str | None:
    most = most_allowed(policy_index, team, model)
    if most is not None and limit is not None and limit > most:
        return f"{show(limit)} is above the {show(most)} that {team} may use of {_spoken(model)}"
    return None


def _beyond_guarantee(old: PolicyIndex, new: PolicyIndex, parent: str, most: Amounts) -> str | None:
    promised = new.promised_to_children(parent)
    for model, amount in sorted((new.guarantees[parent] | promised).items(), key=lambda pair: pair[0] == ANY):
        if (amount := max(amount, new.guarantees[parent].get(model, 0))) > (had := most.get(model, 0)):
            return f"{parent} is guaranteed {show(had)} of {_spoken(model)}, and this would promise {show(amount)}"
    had = max(_parts(most)[ANY], _parts(old.promised_to_children(parent))[ANY])
    if (amount := _parts(promised)[ANY]) > had:
        return f"{parent} is guaranteed {show(had)} of whichever model, and this would promise {show(amount)}"
    return None


def _parts(guarantee: Amounts) -> Amounts:
    """With `any` as the part that is tied to no model, in place of the total."""
    return by_model(guarantee) | {ANY: max(0, guarantee.get(ANY, 0) - sum(by_model(guarantee).values()))}


def _spoken(model: str) -> str:
    return "all models together" if model == ANY else model
