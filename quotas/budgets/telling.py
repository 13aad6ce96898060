"""The messages about budgets. Call inside the transaction that makes them true."""

from collections.abc import Iterable, Sequence
from uuid import uuid4

from django.utils import timezone

from quotas.budgets.rules import Standing, Turn, bound_by
from quotas.common.printing import counted
from quotas.notifications import outbox
from quotas.planner.policy_index import PolicyIndex

_WAIT = "new GPU pods wait until then, or until an administrator raises it. Running pods go on."


def warn(standing: Standing) -> None:
    if not standing.can_block:
        effect = "In observe mode no pod is stopped." if standing.observed else "This budget stops no pod."
    else:
        effect = f"{'Now that' if standing.blocks else 'Once'} it is spent, {_WAIT}"
    subject, body = f"{standing.team} has spent {standing.share}", f"{_figures(standing)} {effect}"
    outbox.notify("budget", uuid4().hex, standing.team, subject, body, path=f"/teams/{standing.team}/")


def tell_of_turn(policy_index: PolicyIndex, turn: Turn, standings: Iterable[Standing]) -> None:
    """It names no team beneath the first, since the readers may not see each other's."""
    team, *beneath = turn.teams
    if cause := turn.cause:
        state = "still blocked" if turn.was_blocked else "blocked"
        subject = f"New GPU pods of {team} are {state}: {'it' if cause.team == team else cause.team} has spent "
        subject += cause.share
        lines = [f"{_figures(cause)} Since its {cause.title} is spent, {_WAIT}"]
    else:
        subject, binding = f"New GPU pods of {team} are no longer blocked", set(bound_by(policy_index, team))
        lines = _after_block(policy_index, team, [item for item in standings if item.team in binding])
    if beneath:
        lines.append(f"The same goes for {counted(len(beneath), 'team')} beneath {team}.")
    lines.append("The Budgets page shows which of your teams are blocked.")
    outbox.notify("budget", uuid4().hex, team, subject, "\n".join(lines), path="/budgets/", other_teams=beneath)


def _after_block(policy_index: PolicyIndex, team: str, binding: Sequence[Standing]) -> list[str]:
    lines = ["Waiting pods start as quota and nodes allow."]
    if policy_index.observes(team):
        lines.append(f"{team} is in observe mode, in which no pod is stopped.")
    for item in binding:
        lines.append(f"{item.team} has spent {item.share}{', which only warns' * (item.budget.action == 'warn')}.")
    return lines if binding else [*lines, f"No budget binds {team} now."]


def _figures(standing: Standing) -> str:
    turn = f"{timezone.localtime(standing.period.until):%Y-%m-%d}"
    return f"{standing.team} has spent {standing.spent:,.2f} {standing.unit}. The next period starts on {turn}."
