"""The cards of pods that were bound, and who gets those that come free."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from quotas.models import Workload
from quotas.models.ledger import State
from quotas.rules import cards
from quotas.rules.admission import check_quota, demand_on
from quotas.rules.amounts import distinct
from quotas.rules.demand import Pod, Share
from quotas.rules.refusals import Code
from quotas.rules.selectors import terms_allow
from quotas.services.book import Book

Taken = dict[str, list[Sequence[int]]]


def seat(book: Book, newly_bound: Sequence[tuple[Pod, Workload]]) -> None:
    """An annotation outranks our own choice, and those that have one are seated first."""
    unseated = {
        workload.uid: (pod, workload)
        for pod, workload in newly_bound
        if pod.shares and workload.state == State.RUNNING and (any(pod.named_cards) or not workload.cards)
    }
    if not unseated:
        return
    taken = _taken(book, {workload.node for _, workload in unseated.values()}, unseated)
    for pod, workload in sorted(unseated.values(), key=lambda pair: (not any(pair[0].named_cards), pair[1].bound_at)):
        parts = cards.seat(_free(book, workload.node, taken), pod.shares, pod.named_cards)
        taken[workload.node] += parts
        workload.cards = [list(part) for part in parts]
        book.put(workload)


def offer_freed(book: Book) -> None:
    """The scheduler may have retried these pods before we knew of the room. Only as many as fit are woken."""
    nodes = sorted(book.freed_cards & book.layout.nodes.keys())
    if not nodes:
        return
    taken, layout = _taken(book, nodes, ()), book.layout
    rows = Workload.objects.in_line().filter(refusal_code=Code.NO_CARD, reserved_for="")
    chosen = {}
    for uid, team, namespace, requests, terms, shares in rows.values_list(
        "uid", "team", "namespace", "requests", "node_terms", "shares"
    ):
        for node in (node for node in nodes if terms_allow(terms, node, layout.nodes[node].labels)):
            parts = cards.fit(_free(book, node, taken), [Share(*share) for share in shares])
            demand = parts and demand_on(
                layout, namespace, layout.rulebook.gpu_requests(requests), layout.class_of[node]
            )
            if parts and isinstance(demand, dict):
                chosen[uid] = demand
                if not check_quota(layout.rulebook, book.usage(layout.rulebook.chain(team)), team, demand, {}, {}):
                    taken[node] += parts
                break
    for workload in book.by_uid(chosen):
        workload.options = distinct([*workload.options, chosen[workload.uid]])
        book.to_serve.add(workload.team)
        book.put(workload)


def _taken(book: Book, nodes: Collection[str], but: Collection[str]) -> Taken:
    book.save_rows()
    taken: Taken = defaultdict(list)
    rows = Workload.objects.filter(node__in=nodes, state__in=[State.HELD, State.RUNNING])
    for uid, node, parts in rows.values_list("uid", "node", "cards"):
        taken[node] += () if uid in but else parts
    return taken


def _free(book: Book, node: str, taken: Taken) -> cards.Free:
    return cards.free_cards(book.layout.nodes[node].allocatable, taken[node]) if node in book.layout.nodes else ()
