"""The cards of pods that were bound, and who gets those that come free."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from django.db.models import QuerySet

from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import cards
from quotas.planner.admission import check_quota, demand_on
from quotas.planner.amounts import Amounts, distinct
from quotas.planner.demand import Pod, Share
from quotas.planner.queueing import DUE, Purpose
from quotas.planner.refusals import Code
from quotas.planner.selectors import terms_allow
from quotas.planner.usage import count

MAX_MISSES = 3  # or pods that something else keeps off a node would pass its card round for ever

Taken = dict[str, list[Sequence[int]]]


def seat(txn: LedgerTransaction, newly_bound: Sequence[tuple[Pod, Workload]]) -> None:
    """An annotation outranks our own choice, and those that have one are seated first."""
    unseated = {
        workload.uid: (pod, workload)
        for pod, workload in newly_bound
        if pod.shares and workload.state == State.RUNNING and (any(pod.named_cards) or not workload.cards)
    }
    if not unseated:
        return
    taken = _taken(txn, {workload.node for _, workload in unseated.values()}, unseated)
    for pod, workload in sorted(unseated.values(), key=lambda pair: (not any(pair[0].named_cards), pair[1].bound_at)):
        parts = cards.seat(_free(txn, workload.node, taken), pod.shares, pod.named_cards)
        taken[workload.node] += parts
        workload.cards = [list(part) for part in parts]
        txn.put(workload)


def seat_late(txn: LedgerTransaction, workloads: Iterable[Workload]) -> None:
    """Those that were bound while their node was not stored, or showed no cards."""
    unseated = [w for w in workloads if w.shares and not w.cards]
    seat(txn, [(Pod(w.uid, w.namespace, w.name, {}, tuple(Share(*s) for s in w.shares)), w) for w in unseated])


def offer_freed(txn: LedgerTransaction) -> dict[str, str]:
    """The scheduler may have retried these pods before we knew of the room. Only as many as fit are woken.

    Returns the node that each is meant for.
    """
    if not txn.freed_cards and not txn.missed_cards:
        return {}
    waiting = Workload.objects.in_queue().filter(refusal_code=Code.NO_CARD).exclude(reserved_for__in=DUE)
    if not txn.freed_cards:
        waiting = waiting.filter(missed_turns__lt=MAX_MISSES).exclude(uid__in=list(txn.missed_cards))
    return _offer(txn, {*txn.freed_cards, *txn.missed_cards.values()} & txn.snapshot.nodes.keys(), waiting)


def note_offers(txn: LedgerTransaction, nodes: Mapping[str, str]) -> None:
    """A pod names the node during its turn, so that the card passes on if it is not taken."""
    for workload in txn.by_uid(nodes) if nodes else ():
        if workload.reserved_for == Purpose.TURN:
            workload.node = nodes[workload.uid]
            txn.put(workload)


def _offer(txn: LedgerTransaction, nodes: Collection[str], waiting: QuerySet[Workload]) -> dict[str, str]:
    txn.save_rows()
    fields = ("uid", "team", "namespace", "requests", "node_terms", "shares", "reserved")
    if not nodes or not (rows := list(waiting.values_list(*fields))):
        return {}
    snapshot, policy_index, taken = txn.snapshot, txn.snapshot.policy_index, _taken(txn, nodes, ())
    free = {node: _free(txn, node, taken) for node in nodes}
    usage = txn.usage({name for _, team, *_ in rows for name in policy_index.chain(team)})
    # Room only shrinks along the queue, so a node that failed one pod is not tried for the next like it.
    searches: dict[str, tuple[list[str], list[Amounts]]] = defaultdict(lambda: (sorted(nodes, reverse=True), []))
    chosen: dict[str, list[Amounts]] = defaultdict(list)
    offers = {}
    for uid, team, namespace, requests, terms, shares, reserved in rows:
        untried, over_quota = searches[repr((team or namespace, requests, terms, shares, reserved))]
        while untried:
            node = untried[-1]
            allowed = terms_allow(terms, node, snapshot.nodes[node].labels)
            parts = allowed and cards.fit(free[node], [Share(*share) for share in shares])
            demand = parts and demand_on(
                snapshot, namespace, policy_index.gpu_requests(requests), snapshot.class_of[node]
            )
            if parts and isinstance(demand, dict):
                if not check_quota(policy_index, usage, team, demand, {}, reserved):
                    count(usage.reserved, policy_index.chain(team), reserved, -1)
                    count(usage.reserved, policy_index.chain(team), demand)
                    taken[node] += parts
                    free[node] = _free(txn, node, taken)
                    chosen[uid].append(demand)
                    offers[uid] = node
                    break
                over_quota[:] = distinct([*over_quota, demand])
            untried.pop()
        if over_quota:
            chosen[uid] += over_quota
    for workload in txn.by_uid(chosen):
        workload.options = distinct(workload.options + chosen[workload.uid])
        txn.to_serve.add(workload.team)
        txn.put(workload)
    return offers


def _taken(txn: LedgerTransaction, nodes: Collection[str], but: Collection[str]) -> Taken:
    txn.save_rows()
    taken: Taken = defaultdict(list)
    rows = Workload.objects.filter(node__in=nodes, state__in=[State.HELD, State.RUNNING])
    for uid, node, parts in rows.values_list("uid", "node", "cards"):
        taken[node] += () if uid in but else parts
    return taken


def _free(txn: LedgerTransaction, node: str, taken: Taken) -> cards.Free:
    return cards.free_cards(txn.snapshot.nodes[node].allocatable, taken[node]) if node in txn.snapshot.nodes else ()
