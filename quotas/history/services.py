"""The past of the tree and of the currency.

Every release writes each change of the policy to the audit log, so that is where they are learnt from, also those that
an older pod makes during an upgrade. They are copied, because the audit log is pruned.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.db.models import BooleanField, Case, F, Max, Q, TextField, Value, When
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce

from quotas.access.models import User
from quotas.access.rules import Viewer, roles_of
from quotas.audit.models import AuditEntry
from quotas.billing.models import PoolPrice, PriceCorrection
from quotas.common.periods import ALL_TIME
from quotas.history.models import PolicyHistory
from quotas.history.rules import History, PastChange, TeamTimes, by_period
from quotas.ledger import state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.models import Price
from quotas.policy.spec import Policy


@lru_cache(maxsize=2)
def history_of(policy_index: PolicyIndex) -> History:
    """Each change of the policy brings a new policy index, so the history is read once for each."""
    rows = list(PolicyHistory.objects.order_by("id"))
    rows += _not_copied(max((row.entry_id or 0 for row in rows), default=0))
    return History(policy_index, [PastChange(row.at, row.team, row.before, row.after) for row in rows])


def current_history() -> History:
    return history_of(state.current_snapshot().policy_index)


def record(txn: LedgerTransaction) -> None:
    """The transaction's lock keeps the changes in order."""
    PolicyHistory.objects.bulk_create(_not_copied(_last_copied()), batch_size=500)


def catch_up() -> None:
    """With what older pods have changed."""
    if _not_copied(_last_copied()):
        with lock_ledger() as txn:
            record(txn)


def visible_times(
    viewer: Viewer, history: History, *, team: str | None = None, under: str | None = None
) -> TeamTimes | None:
    """The use that the viewer sees and the filters match. None is all use."""
    if viewer.sees_all and team is None and under is None:
        return None
    return history.select(own_teams(viewer, history.policy_index), team=team, under=under)


def own_teams(viewer: Viewer, policy_index: PolicyIndex) -> Collection[str] | None:
    """Those that the viewer is in, and does not only see from above. None for one who sees all."""
    if viewer.sees_all:
        return None
    nested = [team for team in policy_index.policy.teams if team.parent in viewer.roles]
    listing = [team.model_copy(update={"parent": None}) for team in nested if team.members and not viewer.token_team]
    groups: Collection[str] = ()
    if any(member.group for team in listing for member in team.members):
        groups = User.objects.filter(username=viewer.login).values_list("provider_groups", flat=True).first() or ()
    stated = roles_of(PolicyIndex(Policy.model_construct(teams=tuple(listing))), viewer.login, groups)
    return viewer.roles.keys() - {team.name for team in nested if team.name not in stated}


def ended_in(times: TeamTimes, column: str) -> Q:
    """For the rows of teams, where `column` is the end of the time that a row stands for."""
    return any_of(
        [
            Q(team__in=teams)
            & (Q() if period == ALL_TIME else Q((f"{column}__gt", period.since), (f"{column}__lte", period.until)))
            for period, teams in by_period(times, ALL_TIME).items()
        ]
    )


def any_of(conditions: Sequence[Q]) -> Q:
    """SQLite takes at most 1,000 conditions that are joined by OR, and any number of cases."""
    if len(conditions) < 2:
        return conditions[0] if conditions else Q(pk__in=[])
    return Q(
        Case(*(When(condition, then=True) for condition in conditions), default=False, output_field=BooleanField())
    )


def _last_copied() -> int:
    return PolicyHistory.objects.aggregate(last=Max("entry"))["last"] or 0


def _not_copied(last_copied: int) -> list[PolicyHistory]:
    entries = AuditEntry.objects.filter(id__gt=last_copied).alias(old=_value("before"), new=_value("after"))
    changed = Q(section__in=["teams", "settings"], action="update") & ~Q(old=F("new"))
    entries = entries.filter(changed | Q(section="teams", action__in=["create", "delete"]))
    return [_copy_of(entry) for entry in entries.order_by("id")]


def _value(side: str) -> Coalesce:
    return Coalesce(KT(f"{side}__parent"), KT(f"{side}__currency"), Value(""), output_field=TextField())


def _copy_of(entry: AuditEntry) -> PolicyHistory:
    key = "parent" if entry.section == "teams" else "currency"
    sides: tuple[Any, Any] = entry.before, entry.after
    before, after = (None if side is None else side.get(key) or "" for side in sides)
    if key == "currency" and not _was_priced_before(entry.at):
        before = after  # no sum of money was ever in the earlier one
    return PolicyHistory(entry_id=entry.id, at=entry.at, team=entry.name, before=before, after=after)


def _was_priced_before(moment: datetime) -> bool:
    return any(table.objects.filter(since__lt=moment).exists() for table in (Price, PoolPrice, PriceCorrection))
