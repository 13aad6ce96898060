"""Comparing use with budgets: blocks and warnings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from quotas.models import BudgetBlock, Charge
from quotas.rules import budgets
from quotas.rules.budgets import Standing
from quotas.rules.metering import Entry, Item, Total
from quotas.rules.patches import Change
from quotas.rules.periods import Period, period_at
from quotas.rules.policy import Budget
from quotas.rules.rulebook import Rulebook
from quotas.services import notifications, state
from quotas.services.book import Book
from quotas.services.ledger import open_book
from quotas.services.metering import Meter, Scope
from quotas.services.prices import current_prices

_KEYS_THAT_MATTER = {"budgets", "budgetExempt", "parent", "currency"}


@dataclass(frozen=True)
class _Review:
    policy_stamp: str
    revision: int
    holds_until: datetime
    warned: Collection[str]  # spares the write that would only find the notification there


_last: _Review | None = None


def tend() -> None:
    """Takes the ledger's lock only to change a block."""
    global _last
    ledger = state.read_ledger()
    last = _last if _last and _last.policy_stamp == ledger.policy_stamp else None
    if last and last.revision == ledger.revision and ledger.now < last.holds_until:
        return
    rulebook = state.layout_at(ledger).rulebook
    found = standings(rulebook, rulebook.teams, ledger.now)
    wanted = budgets.blocks(rulebook, found, timezone.get_default_timezone())
    if wanted != read_blocks():
        with open_book() as book:
            if book.ledger.policy_stamp != ledger.policy_stamp:
                return
            _set_blocks(book, wanted)
    warnings = {_warning_key(standing): standing for standing in found if standing.reached}
    for key, standing in warnings.items():
        if not last or key not in last.warned:
            _warn(key, standing)
    _last = _Review(ledger.policy_stamp, ledger.revision, _next_change(rulebook, found, ledger.now), warnings.keys())


def follow_policy(book: Book, changes: Iterable[Change]) -> None:
    if any(key in _KEYS_THAT_MATTER for change in changes for key, _, _ in change.fields):
        review(book)


def review(book: Book) -> None:
    rulebook = book.layout.rulebook
    found = standings(rulebook, rulebook.teams, book.now)
    _set_blocks(book, budgets.blocks(rulebook, found, timezone.get_default_timezone()))


def standings(rulebook: Rulebook, teams: Iterable[str], now: datetime) -> list[Standing]:
    """Of these teams' own budgets."""
    zone, currency = timezone.get_default_timezone(), rulebook.policy.settings.currency
    stated = [(team, budget) for team in teams for budget in rulebook.teams[team].budgets]
    if not stated:
        return []
    periods = {budget.period: period_at(now, budget.period, zone) for _, budget in stated}
    starts = sorted({period.since for period in periods.values()})
    meter = meter_of(rulebook, {team for team, _ in stated}, Period(starts[0], now))
    entries: list[Entry] = []
    totals = {}
    for since, until in reversed(list(zip(starts, [*starts[1:], now], strict=True))):  # so that today is read once
        entries += entries_of(meter, Period(since, until), currency)
        totals[since] = with_ancestors(rulebook, entries)
    return [
        Standing(
            team,
            budget,
            period,
            currency,
            spent=measure(budget, total),
            unpriced=0 if budget.cost is None else total.unpriced_gpu_hours,
            observed=all(map(rulebook.observes, rulebook.subtree(team))),
        )
        for team, budget in stated
        for period in [periods[budget.period]]
        for total in [totals[period.since][team]]
    ]


def meter_of(rulebook: Rulebook, teams: Iterable[str], period: Period) -> Meter:
    return Meter(period, Scope(teams={name for team in teams for name in rulebook.subtree(team)}))


def entries_of(meter: Meter, period: Period, currency: str) -> list[Entry]:
    """By team. What a closed month cost in another currency counts as hours only."""
    return [
        entry if its_currency == currency else entry._replace(item=entry.item._replace(price=None))
        for part, its_currency in meter.by_currency(period, currency)
        for entry in meter.entries(part, ["team"])
    ]


def with_ancestors(rulebook: Rulebook, entries: Iterable[Entry]) -> Mapping[str, Total]:
    totals: dict[str, Total] = defaultdict(Total)
    for entry in entries:
        for team in rulebook.chain(entry.item.team):
            totals[team].add(entry)
    return totals


def measure(budget: Budget, total: Total) -> Decimal:
    return Decimal(str(total.gpu_hours)) if budget.cost is None else total.cost


def read_blocks() -> dict[str, str]:
    return dict(BudgetBlock.objects.values_list("team", "reason"))


def _set_blocks(book: Book, wanted: Mapping[str, str]) -> None:
    if changed := {team for team, _ in wanted.items() ^ read_blocks().items()}:
        BudgetBlock.objects.filter(team__in=changed).delete()
        BudgetBlock.objects.bulk_create(BudgetBlock(team=team, reason=wanted[team]) for team in changed & wanted.keys())
        book.restamp("policy_stamp", book.layout.rulebook.policy)
        book.to_serve |= changed


def _next_change(rulebook: Rulebook, found: list[Standing], now: datetime) -> datetime:
    """If no pod starts or ends."""
    if not found:
        return now
    prices = current_prices()
    running = Charge.objects.filter(until=None).values_list("team", "model", "pools").annotate(Sum("amount"))
    an_hour = (
        Entry(now, Item(team, price=prices.of(model, pools)), float(amount) * 3600, 0)
        for team, model, pools, amount in running
    )
    rates = with_ancestors(rulebook, an_hour)
    return min(standing.next_change(now, measure(standing.budget, rates[standing.team])) for standing in found)


def _warning_key(standing: Standing) -> str:
    """It holds the amount, so that a raised budget warns afresh."""
    return f"{standing.team}: {standing.reached}% of the {standing.title} from {standing.period.since.isoformat()}"


def _warn(key: str, standing: Standing) -> None:
    team, turn = standing.team, f"{timezone.localtime(standing.period.until):%Y-%m-%d}"
    if not standing.can_block:
        effect = "In observe mode no pod is stopped." if standing.observed else "This budget stops no pod."
    else:
        effect = f"{'Now that' if standing.blocks else 'Once'} it is spent, new GPU pods wait until then or until an "
        effect += "administrator raises it. Running pods go on."
    body = f"{team} has spent {standing.spent:,.2f} {standing.unit}. The period turns on {turn}. {effect}"
    subject = f"{team} has spent {standing.reached}% of its {standing.title}"
    with transaction.atomic():
        notifications.notify("budget", key, team, subject, body, path=f"/teams/{team}/")
