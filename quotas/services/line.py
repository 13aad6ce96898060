"""Moving the line: reservations for those whose turn it is, and what each waiting pod could use."""

from collections.abc import Collection, Iterable

from django.conf import settings
from django.db.models import QuerySet, Sum

from quotas.models import Charge, Workload
from quotas.rules import line
from quotas.rules.amounts import ANY, Amounts, distinct
from quotas.rules.line import Purpose, Waiter
from quotas.services.book import Book


def serve(book: Book, teams: Iterable[str]) -> None:
    """Serve the whole tree of each of these teams, since they share their ancestors' quota."""
    rulebook = book.layout.rulebook
    members = [team for root in {rulebook.chain(team)[-1] for team in teams} for team in rulebook.subtree(root)]
    if not members or not book.ledger.listed_resources:  # before the first list, quota only looks free
        return
    book.save_rows()
    rows = Workload.objects.in_line().filter(team__in=members)
    waiters = [
        Waiter(*row) for row in rows.values_list("uid", "team", "options", "queued_at", "reserved_for", "reserved")
    ]
    if not waiters:
        return
    shares = {
        waiter.uid: (purpose, amounts)
        for waiter, purpose, amounts in line.serve(
            rulebook, book.usage(members), waiters, book.now - settings.STARVATION_TIME
        )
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
    layout = book.layout
    classes = layout.by_class(nodes)
    capacity = {name: layout.capacity(name) for name in nodes}
    free = _free(capacity)
    found: dict[str, list[Amounts]] = {}
    widened = {}
    for uid, team, namespace, requests, terms, preempts, options in rows:
        shape = repr((team or namespace, requests, terms, preempts))
        if shape not in found:
            room = capacity if preempts else free
            found[shape] = list(line.options_among(layout, namespace, requests, terms, classes, room))
        if any(option not in options for option in found[shape]):
            widened[uid] = distinct(options + found[shape])
    for workload in book.by_uid(widened):
        workload.options = widened[workload.uid]
        book.to_serve.add(workload.team)
        book.put(workload)


def has_free_node(book: Book, workload: Workload) -> bool:
    """Could the pod start without evicting, judged by GPUs alone?"""
    layout = book.layout
    free = _free({name: layout.capacity(name) for name in layout.nodes})
    classes = layout.by_class(layout.nodes)
    return any(line.options_among(layout, workload.namespace, workload.requests, workload.node_terms, classes, free))


def _free(capacity: dict[str, Amounts]) -> dict[str, Amounts]:
    free = {name: dict(amounts) for name, amounts in capacity.items()}
    for node, model, amount in Charge.objects.filter(until=None).values_list("node", "model").annotate(Sum("amount")):
        for key in {model, ANY} & free.get(node, {}).keys():
            free[node][key] -= int(amount)
    return free
