"""What someone who edits a team's members should know first."""

from collections.abc import Collection, Iterable, Iterator

from quotas.access.models import User
from quotas.access.rules import Role, Viewer, faults_of_members, roles_of
from quotas.common.printing import some
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.editing.rules import capped
from quotas.policy.patches import Change
from quotas.policy.spec import Member


def without_account(members: Collection[Member]) -> set[str]:
    """Their `user`, as it is written."""
    logins = {member.user: member.user.strip().lower() for member in members if member.user.strip()}
    known = set(User.objects.filter(username__in=logins.values()).values_list("username", flat=True))
    return {user for user, login in logins.items() if login not in known}


def cautions(viewer: Viewer, policy_index: PolicyIndex, changes: Iterable[Change]) -> Iterator[str]:
    """For whoever edits a team. `policy_index` has the changes."""
    for change in changes:
        if change.key.section != "teams" or change.after is None:
            continue
        name, had = change.key.name, [Member(**row) for row in (change.before or {}).get("members", ())]
        if (has := list(policy_index.teams[name].members)) == had:
            continue
        faults = dict(faults_of_members((member.user, member.group) for member in has))
        if not viewer.administers:  # who is told of every team's
            yield from capped([f"teams[{name}].members[{index}]: {cause}" for index, cause in faults.items()])
        sound = [member for index, member in enumerate(has) if index not in faults]
        if unknown := without_account(sound) - {member.user for member in had}:
            yield f"There is no account yet for {some(sorted(unknown))}. Check the spelling; the role waits for one."
        if viewer.roles.get(name) == Role.LEAD and not viewer.is_admin and not _leads(viewer, policy_index, name):
            yield f"You will no longer lead {name}, and cannot undo this yourself."
        if _has_lead(had) and not any(_has_lead(policy_index.teams[team].members) for team in policy_index.chain(name)):
            yield f"{name} will have no lead, so only an administrator can change its members."


def _has_lead(members: Iterable[Member]) -> bool:
    return any(member.role == "lead" for member in members)


def _leads(viewer: Viewer, policy_index: PolicyIndex, team: str) -> bool:
    groups = User.objects.filter(username=viewer.login).values_list("provider_groups", flat=True).first()
    return roles_of(policy_index, viewer.login, groups or ()).get(team) == Role.LEAD
