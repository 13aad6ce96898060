"""The guarantee that leads have taken from a team's children and not yet given out again.

A guarantee that a team does not state is the sum of its children's, so the policy alone would forget that part. It is
stored with the guarantee that the team had then, and is void once anyone but a lead has changed that.
"""

from collections.abc import Mapping

from quotas.planner.amounts import Amounts
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.models import Team


def read(policy_index: PolicyIndex, teams: tuple[str, ...]) -> dict[str, Amounts]:
    rows = Team.objects.filter(name__in=teams, spare_guarantee__isnull=False).values_list("name", "spare_guarantee")
    return {name: kept["spare"] for name, kept in rows if kept and kept["guarantee"] == policy_index.guarantees[name]}


def save(policy_index: PolicyIndex, spare: Mapping[str, Amounts]) -> None:
    for name, amounts in spare.items():
        kept = {"guarantee": policy_index.guarantees[name], "spare": amounts} if amounts else None
        Team.objects.filter(name=name).update(spare_guarantee=kept)


def forget_outdated(policy_index: PolicyIndex) -> None:
    rows = Team.objects.filter(spare_guarantee__isnull=False).values_list("name", "spare_guarantee")
    save(policy_index, {name: {} for name, kept in rows if kept and kept["guarantee"] != policy_index.guarantees[name]})
