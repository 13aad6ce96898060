"""Grants start and end by their dates. Every transaction looks first, so no pod is admitted on a lapsed one."""

from django.db.models import Min, Q, QuerySet, Value
from django.db.models.functions import Least

from quotas.audit import services as audit
from quotas.audit.models import Door
from quotas.grants.models import Grant, Period
from quotas.ledger import sync
from quotas.ledger.transactions import Book
from quotas.planner.amounts import to_gpus

CLOCK = audit.Actor("portal", Door.CLOCK)


def are_due(book: Book) -> bool:
    return book.ledger.next_grant_date is not None and book.ledger.next_grant_date <= book.now


def follow_dates(book: Book) -> None:
    if are_due(book):
        refresh(book)


def refresh(book: Book) -> None:
    """Call after writing a grant."""
    current = Q(since__lte=book.now, until__gt=book.now)
    flipping = list(Grant.objects.filter((current & Q(active=False)) | (~current & Q(active=True))))
    for grant in flipping:
        grant.active = not grant.active
        grant.save(update_fields=["active"])
        action, terms = "start grant" if grant.active else "end grant", terms_of(grant)
        before, after = (None, terms) if grant.active else (terms, None)
        audit.note(CLOCK, action, "requests", str(grant.request_id), book.now, before, after, team=grant.team)
    dates = Grant.objects.filter(until__gt=book.now).aggregate(
        start=Min("since", filter=Q(active=False)), end=Min("until")
    )
    book.ledger.next_grant_date = min(filter(None, dates.values()), default=None)
    book.ledger.save(update_fields=["next_grant_date"])
    if flipping:
        book.restamp("policy_stamp")
        book.to_serve.update(grant.team for grant in flipping)
        sync.request_sync()


def end_now(book: Book, grants: QuerySet[Grant]) -> None:
    if grants.filter(until__gt=book.now).update(since=Least("since", Value(book.now)), until=book.now):
        refresh(book)


def terms_of(period: Period) -> dict[str, object]:
    return {
        "model": period.model,
        "gpus": to_gpus(period.amount),
        "from": period.since.isoformat(timespec="seconds"),
        "until": period.until.isoformat(timespec="seconds"),
    }
