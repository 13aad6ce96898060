"""Dividing a team's quota and guarantee among its children, all in one change."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quotas.access import services as access
from quotas.access.rules import Role, Viewer
from quotas.audit.services import actor_of
from quotas.common.errors import StaleEditError
from quotas.ledger import state
from quotas.ledger.state import current_policy
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.amounts import ANY
from quotas.planner.limits import most_allowed
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.editing import delegation, managed, objects, spare_guarantees
from quotas.policy.editing import services as policy
from quotas.policy.editing.services import Outcome
from quotas.policy.patches import Key, keys_given
from quotas.policy.spec import Problem, Quota, parse_policy


@dataclass(frozen=True)
class Available:
    """What the team has of one model, without grants."""

    model: str
    limit: int | None
    guaranteed: int
    undivided: int  # of that guarantee, what no child has


@dataclass(frozen=True)
class Child:
    name: str
    quotas: tuple[Quota, ...]
    managed_by: str | None  # the source that manages its quotas


@dataclass(frozen=True)
class Division:
    team: str
    version: str
    available: list[Available]
    children: list[Child]


def read(viewer: Viewer, team: str) -> Division:
    policy_index = PolicyIndex(current_policy())
    access.visible_team(viewer, policy_index, team)
    most = delegation.divisible(policy_index, team, spare_guarantees.read(policy_index, (team,)).get(team, {}))
    promised, managers = policy_index.promised_to_children(team), managed.read_managers(section="teams")
    available = [
        Available(model, most_allowed(policy_index, team, model), had, max(0, had - promised.get(model, 0)))
        for model in sorted({*policy_index.limits[team], *most}, key=lambda model: (model == ANY, model))
        for had in [most.get(model, 0)]
    ]
    children = [
        Child(name, policy_index.teams[name].quotas, managers.get(Key("teams", name), {}).get("quotas"))
        for name in policy_index.children.get(team, ())
    ]
    return Division(team, _version_of(policy_index, team), available if policy_index.limits[team] else [], children)


def divide(
    viewer: Viewer,
    team: str,
    children: Sequence[Mapping[str, Any]],
    *,
    version: str,
    dry_run: bool = False,
    reason: str = "",
) -> tuple[Outcome, str]:
    """Each of `children` is a `name` and its `quotas`; those left out keep theirs. Returns the new version too."""
    require_divider(viewer, team)
    patch, actor = parse_policy({"teams": children}), actor_of(viewer, reason)
    versions = []

    def write(txn: LedgerTransaction) -> Outcome:
        policy_index = txn.snapshot.policy_index
        access.visible_team(viewer, policy_index, team)
        if version not in (objects.ANY_VERSION, _version_of(policy_index, team)):
            raise StaleEditError(
                f"The quotas of {team} or its children have been changed since you read them. Nothing was saved."
            )
        own = set(policy_index.children.get(team, ()))
        policy.refuse(Problem(("teams", t.name), f"is not a child of {team}") for t in patch.teams if t.name not in own)
        policy.refuse(
            Problem(("teams", t.name), "give its name and its quotas, and no other key")
            for t in patch.teams
            if keys_given(t) != {"quotas"}
        )
        outcome = objects.save_children(txn, viewer, actor, team, patch)
        versions.append(_version_of(policy_index if dry_run else txn.snapshot.policy_index, team))
        return outcome

    return objects.carry_out(viewer, write, dry_run=dry_run), versions[0]


def require_divider(viewer: Viewer, team: str) -> None:
    access.visible_team(viewer, state.current_snapshot().policy_index, team)
    access.require(viewer.acts_as(Role.LEAD, team), "a lead of the team or an administrator")


def _version_of(policy_index: PolicyIndex, team: str) -> str:
    """It follows the quotas alone, so that a new member makes no division stale."""
    family = [team, *policy_index.children.get(team, ())]
    rows = [(name, [row.as_document() for row in policy_index.teams[name].quotas]) for name in family]
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:20]
