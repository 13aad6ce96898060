"""Comparing use with budgets: blocks and warnings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from quotas.billing.metering import Meter, Scope
from quotas.billing.prices import current_prices
from quotas.billing.rules import Entry, Item, Total
from quotas.budgets import rules as budgets
from quotas.budgets import telling
from quotas.budgets.models import BudgetBlock, BudgetMark
from quotas.budgets.rules import Block, Standing
from quotas.common.periods import Period, period_at
from quotas.history import services as history
from quotas.history.rules import History
from quotas.ledger import state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.workloads import Charge
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.patches import Change
from quotas.policy.spec import Budget

_KEYS_THAT_MATTER = {"budgets", "budgetExempt", "parent", "currency", "mode"}


@dataclass(frozen=True)
class _Review:
    policy_stamp: str
    revision: int
    holds_until: datetime


_last: _Review | None = None


def tend() -> None:
    """Takes the ledger's lock only to change a block or a mark."""
    global _last
    ledger = state.read_ledger()
    last = _last if _last and _last.policy_stamp == ledger.policy_stamp else None
    if last and last.revision == ledger.revision and ledger.now < last.holds_until:
        return
    policy_index = state.snapshot_at(ledger).policy_index
    found = standings(policy_index, policy_index.teams, ledger.now)
    if _wanted_blocks(policy_index, found) != _stored_blocks() or budgets.marks(found) != _stored_marks():
        with lock_ledger() as txn:
            if txn.ledger.policy_stamp != ledger.policy_stamp:
                return
            _settle(txn, found)
    _last = _Review(ledger.policy_stamp, ledger.revision, _next_change(policy_index, found, ledger.now))


def follow_policy(txn: LedgerTransaction, changes: Sequence[Change]) -> None:
    """Call once the changes are in the audit log."""
    keys = {key for change in changes for key, _, _ in change.fields}
    if keys & {"parent", "currency"} or any(change.action != "update" for change in changes):
        history.record(txn)
    if keys & _KEYS_THAT_MATTER:
        review(txn)


def review(txn: LedgerTransaction) -> None:
    policy_index = txn.snapshot.policy_index
    _settle(txn, standings(policy_index, policy_index.teams, txn.now))


def standings(policy_index: PolicyIndex, teams: Iterable[str], now: datetime) -> list[Standing]:
    """Of these teams' own budgets."""
    zone, currency = timezone.get_default_timezone(), policy_index.policy.settings.currency
    stated = [(team, budget) for team in teams for budget in policy_index.teams[team].budgets]
    if not stated:
        return []
    periods = {budget.period: period_at(now, budget.period, zone) for _, budget in stated}
    starts = sorted({period.since for period in periods.values()})
    past = history.history_of(policy_index)
    meter = meter_of(past, {team for team, _ in stated}, Period(starts[0], now))
    entries: list[Entry] = []
    totals = {}
    for since, until in reversed(list(zip(starts, [*starts[1:], now], strict=True))):  # so that today is read once
        entries += meter.entries(Period(since, until), ["team"])
        totals[since] = with_ancestors(past, entries)
    return [
        Standing(
            team,
            budget,
            period,
            currency,
            spent=measure(budget, total),
            unpriced=0 if budget.cost is None else total.uncounted_gpu_hours,
            observed=all(map(policy_index.observes, policy_index.subtree(team))),
        )
        for team, budget in stated
        for period in [periods[budget.period]]
        for total in [totals[period.since][team]]
    ]


def meter_of(past: History, teams: Collection[str], period: Period) -> Meter:
    """Of what was used in these teams, or beneath them at the time."""
    return Meter(past, period, Scope(teams=past.times(lambda position: position.is_within(teams))))


def with_ancestors(past: History, entries: Iterable[Entry]) -> Mapping[str, Total]:
    """For today's teams, in today's currency."""
    totals: dict[str, Total] = defaultdict(lambda: Total(past.policy_index.policy.settings.currency))
    for entry in entries:
        for team in past.position_at(entry.item.team, entry.since).surviving:
            totals[team].add(entry)
    return totals


def measure(budget: Budget, total: Total) -> Decimal:
    return Decimal(str(total.gpu_hours)) if budget.cost is None else total.cost


def read_blocks() -> dict[str, str]:
    return dict(BudgetBlock.objects.values_list("team", "reason"))


def _stored_blocks() -> dict[str, Block]:
    return {row.team: Block(row.reason, row.enforced) for row in BudgetBlock.objects.all()}


def _stored_marks() -> set[str]:
    return set(BudgetMark.objects.values_list("key", flat=True))


def _wanted_blocks(policy_index: PolicyIndex, found: list[Standing]) -> dict[str, Block]:
    reasons = budgets.blocks(policy_index, found, timezone.get_default_timezone())
    return {team: Block(reason, not policy_index.observes(team)) for team, reason in reasons.items()}


def _settle(txn: LedgerTransaction, found: list[Standing]) -> None:
    """Every block is written here, so that none starts or ends untold."""
    policy_index = txn.snapshot.policy_index
    before, after = _stored_blocks(), _wanted_blocks(policy_index, found)
    if changed := {team for team, _ in before.items() ^ after.items()}:
        BudgetBlock.objects.filter(team__in=changed).delete()
        rows = (BudgetBlock(team=team, **after[team]._asdict()) for team in changed & after.keys())
        BudgetBlock.objects.bulk_create(rows)
        txn.restamp("policy_stamp", policy_index.policy)
        txn.replan = True
    turns = budgets.turns(policy_index, before, after, found)
    for turn in turns:
        telling.tell_of_turn(policy_index, turn, found)
    told = {turn.cause for turn in turns if turn.cause and turn.cause.team in turn.teams}
    fresh = _set_marks(budgets.marks(found))
    for standing in dict.fromkeys(found):
        if standing.mark_key(standing.reached) in fresh and standing not in told:
            telling.warn(standing)


def _set_marks(wanted: set[str]) -> set[str]:
    """Returns the new ones."""
    stored = _stored_marks()
    if gone := stored - wanted:
        BudgetMark.objects.filter(key__in=gone).delete()
    BudgetMark.objects.bulk_create(BudgetMark(key=key) for key in wanted - stored)
    return wanted - stored


def _next_change(policy_index: PolicyIndex, found: list[Standing], now: datetime) -> datetime:
    """If no pod starts or ends."""
    if not found:
        return now
    prices = current_prices()
    running = Charge.objects.filter(until=None).values_list("team", "model", "pools").annotate(Sum("amount"))
    an_hour = (
        Entry(
            now,
            Item(team, price=prices.of(model, pools)),
            float(amount) * 3600,
            0,
            policy_index.policy.settings.currency,
        )
        for team, model, pools, amount in running
    )
    rates = with_ancestors(history.history_of(policy_index), an_hour)
    return min(standing.next_change(now, measure(standing.budget, rates[standing.team])) for standing in found)
