"""Moving the line: reservations for those whose turn it is, and what each waiting pod could use."""

from collections.abc import Collection, Iterable

from django.conf import settings
from django.db.models import Min, QuerySet

from quotas.models import Workload
from quotas.rules import line
from quotas.rules.amounts import Amounts, distinct
from quotas.rules.line import Openings, Purpose, Waiter
from quotas.services.book import Book
from quotas.services.capacity import capacity_by_node, free_by_node


def serve(book: Book, teams: Iterable[str]) -> None:
    """Serve the whole tree of each of these teams, since they share their ancestors' quota."""
    rulebook = book.layout.rulebook
    members = [team for root in {rulebook.chain(team)[-1] for team in teams} for team in rulebook.subtree(root)]
    if not members or not book.ledger.listed_resources:  # before the first list, quota only looks free
        return
    book.save_rows()
    rows = Workload.objects.in_line().filter(team__in=members)
    # Every binding narrows a hold and so comes here. Most help nobody, which shows without reading the whole line.
    kinds = rows.order_by().values_list("team", "options", "reserved_for", "reserved").annotate(Min("queued_at"))
    eldest = [Waiter("", team, options, since, purpose, kept) for team, options, purpose, kept, since in kinds]
    if not eldest:
        return
    usage, starved_before = book.usage(members), book.now - settings.STARVATION_TIME
    rows = rows.filter(team__in=line.hopeful_teams(rulebook, usage, eldest, starved_before))
    waiters = [
        Waiter(*row) for row in rows.values_list("uid", "team", "options", "queued_at", "reserved_for", "reserved")
    ]
    shares = {
        waiter.uid: (purpose, amounts)
        for waiter, purpose, amounts in line.serve(rulebook, usage, waiters, starved_before)
    }
    for workload in book.by_uid(shares):
        book.reserve(workload, *shares[workload.uid])
        book.put(workload)


def leave(book: Book, workload: Workload) -> None:
    """It comes back, to the place that its age and priority give it, when it is next refused."""
    workload.refused_by_filter = workload.refused_by_preempt = False
    if workload.reserved_for != Purpose.PREEMPTION:
        book.release(workload)


def widen_options(book: Book, waiting: QuerySet[Workload], nodes: Collection[str]) -> None:
    """Add what these pods could now get on those nodes.

    The scheduler does not know when a refusal has lost its ground, so it would not ask again.
    """
    book.save_rows()
    rows = list(
        waiting.values_list("uid", "team", "namespace", "requests", "node_terms", "refused_by_preempt", "options")
    )
    if not rows or not nodes:
        return
    openings = _openings(book, nodes)
    found: dict[str, list[Amounts]] = {}
    widened = {}
    for uid, team, namespace, requests, terms, preempts, options in rows:
        shape = repr((team or namespace, requests, terms, preempts))
        if shape not in found:
            found[shape] = openings.options(namespace, requests, terms, by_evicting=preempts)
        if any(option not in options for option in found[shape]):
            widened[uid] = distinct(options + found[shape])
    for workload in book.by_uid(widened):
        workload.options = widened[workload.uid]
        book.to_serve.add(workload.team)
        book.put(workload)


def has_free_node(book: Book, workload: Workload) -> bool:
    """Could the pod start without evicting, judged by GPUs alone?"""
    openings = _openings(book, book.layout.nodes)
    return bool(openings.options(workload.namespace, workload.requests, workload.node_terms, by_evicting=False))


def _openings(book: Book, nodes: Collection[str]) -> Openings:
    capacity = capacity_by_node(nodes if len(nodes) < len(book.layout.nodes) else None)
    return Openings(book.layout, capacity, free_by_node(capacity))
