"""Moving the queue: reservations for those whose turn it is, and what each waiting pod could use."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from django.conf import settings
from django.db.models import Min, QuerySet

from quotas.ledger import gangs, state
from quotas.ledger.capacity import capacity_by_node, free_by_node
from quotas.ledger.models.workloads import Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import queueing
from quotas.planner.amounts import Amounts, distinct
from quotas.planner.demand import Requests
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.queueing import DUE, Openings, Purpose, Queue, Waiter
from quotas.planner.selectors import NodeTerms

FEW_TEAMS = 100

_KIND = ("team", "options", "priority", "demoted", "protected")
_OWN = ("queued_at", "id", "uid", "reserved_for", "reserved")


def serve(txn: LedgerTransaction, teams: Iterable[str]) -> None:
    """Serve the whole tree of each of these teams, since they share their ancestors' quota."""
    policy_index = txn.snapshot.policy_index
    roots = {policy_index.chain(team)[-1] for team in teams}
    if not roots or not txn.ledger.listed_resources:  # before the first list, quota only looks free
        return
    txn.save_rows()
    if not (queues := _queues(policy_index, roots)):
        return
    usage = txn.usage({name for team in {queue.eldest.team for queue in queues} for name in policy_index.family(team)})
    changes = queueing.serve(policy_index, usage, queues, txn.now - settings.STARVATION_TIME)
    shares = {waiter.uid: (purpose, amounts) for waiter, purpose, amounts in changes}
    for workload in txn.by_uid(shares):
        purpose, amounts = shares[workload.uid]
        if workload.awaits_gang and purpose == Purpose.TURN:
            gangs.start(txn, workload, amounts)
        else:
            txn.reserve(workload, purpose, amounts)
            txn.put(workload)


def _queues(policy_index: PolicyIndex, roots: Collection[str]) -> list[Queue]:
    """Every binding narrows a hold and so comes here. The cost follows the kinds of waiter, not their number."""
    rows = Workload.objects.contending()
    if teams := _few_teams(policy_index, roots):
        rows = rows.filter(team__in=teams)
    kinds = rows.values_list(*_KIND, "reserved_for", "awaits_gang").annotate(Min("queued_at"), Min("id"))
    queues, with_others = [], set()
    for *kind, purpose, awaits_gang, queued_at, serial in kinds:
        if policy_index.chain(kind[0])[-1] not in roots:
            continue
        if purpose or awaits_gang:
            with_others.add(kind[0])
        else:
            alike = rows.filter(reserved_for="", awaits_gang=False, **dict(zip(_KIND, kind, strict=True)))
            queues.append(Queue(Waiter._make([*kind, queued_at, serial, "", "", {}]), _in_pages(alike)))
    if with_others:
        others = rows.filter(team__in=with_others).exclude(reserved_for="", awaits_gang=False)
        queues += map(Queue.of, _waiters(others))
    return queues


def _few_teams(policy_index: PolicyIndex, roots: Collection[str]) -> list[str]:
    """The teams of these trees, or none if naming them all would cost more than reading the whole queue."""
    teams = list(roots)
    for team in teams:  # which grows meanwhile
        teams += policy_index.children.get(team, ()) if team else ()
        if len(teams) > FEW_TEAMS:
            return []
    return teams


def _in_pages(rows: QuerySet[Workload]) -> Iterator[Waiter]:
    start, size = 0, 4
    while True:
        page = _waiters(rows.order_by("queued_at", "id")[start : start + size])
        yield from page
        if len(page) < size:
            return
        start, size = start + size, size * 8


def in_order(policy_index: PolicyIndex, teams: list[str], now: datetime) -> list[Waiter]:
    """The whole queue of these teams as it stands, for showing. The members of a gang stand together."""
    rows = Workload.objects.in_queue().filter(team__in=teams)
    everyone = _waiters(rows)
    usage = queueing.without_kept(policy_index, state.read_usage(teams), everyone)
    kinds = {(waiter.team, repr(waiter.options), *waiter[2:5]): waiter for waiter in reversed(everyone)}
    order = queueing.Order(policy_index, usage, kinds.values(), now - settings.STARVATION_TIME)
    gang_of = {
        uid: (space, gang) for uid, space, gang in rows.filter(awaits_gang=True).values_list("uid", "namespace", "gang")
    }
    leads = {gang_of[waiter.uid]: waiter for waiter in everyone if waiter.uid in gang_of and waiter.options}
    ranks = order.ranks_in_turn(everyone)
    ranks |= {uid: ranks[leads[gang].uid] for uid, gang in gang_of.items() if gang in leads}
    return sorted(everyone, key=lambda waiter: (waiter.purpose not in DUE, ranks[waiter.uid]))


def _waiters(rows: QuerySet[Workload]) -> list[Waiter]:
    found = rows.values_list("awaits_gang", "gang_options", *_KIND, *_OWN)
    return [Waiter._make([team, ours if in_gang else own, *rest]) for in_gang, ours, team, own, *rest in found]


def widen_options(txn: LedgerTransaction, waiting: QuerySet[Workload], nodes: Collection[str]) -> None:
    """Add what these pods could now get on those nodes.

    The scheduler does not know when a refusal has lost its ground, so it would not ask again.
    """
    if not nodes:
        return
    txn.save_rows()
    fields = ("team", "namespace", "requests", "node_terms", "refused_by_preempt", "options")
    if not (kinds := list(waiting.order_by().values_list(*fields).distinct())):
        return
    openings = _openings(txn, nodes)
    found: dict[str, list[Amounts]] = {}

    def with_more(
        team: str, namespace: str, requests: Requests, terms: NodeTerms, preempts: bool, options: list[Amounts]
    ) -> list[Amounts] | None:
        shape = repr((team or namespace, requests, terms, preempts))
        if shape not in found:
            found[shape] = openings.options(namespace, requests, terms, by_evicting=preempts)
        return distinct(options + found[shape]) if any(option not in options for option in found[shape]) else None

    if not (teams := {kind[0] for kind in kinds if with_more(*kind)}):
        return
    rows = waiting.filter(team__in=teams).values_list("uid", *fields)
    widened = {uid: options for uid, *kind in rows if (options := with_more(*kind))}
    for workload in txn.by_uid(widened):
        workload.options = widened[workload.uid]
        txn.to_serve.add(workload.team)
        txn.put(workload)


def has_free_node(txn: LedgerTransaction, workload: Workload) -> bool:
    """Could the pod start without evicting, judged by GPUs alone?"""
    return not without_free_node(txn, [workload])


def without_free_node(txn: LedgerTransaction, pods: Collection[Workload]) -> list[Workload]:
    """The same for several pods, each as if it were alone. The nodes' room is read once."""
    if not pods:
        return []
    openings = _openings(txn, txn.snapshot.nodes)
    return [pod for pod in pods if not openings.options(pod.namespace, pod.requests, pod.node_terms, by_evicting=False)]


def _openings(txn: LedgerTransaction, nodes: Collection[str]) -> Openings:
    capacity = capacity_by_node(nodes if len(nodes) < len(txn.snapshot.nodes) else None)
    return Openings(txn.snapshot, capacity, free_by_node(capacity))
