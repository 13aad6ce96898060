"""Keeping nodes for waiting pods: from everyone for a reclaim, and from its own team for a large pod that starves."""

from collections import defaultdict
from collections.abc import Mapping

from django.conf import settings
from django.db.models import Q, Sum

from quotas.ledger import placement, queueing
from quotas.ledger.capacity import capacity_by_node, free_by_node
from quotas.ledger.models.workloads import Charge, State, Workload, WorkloadQuerySet
from quotas.ledger.transactions import LedgerTransaction
from quotas.ledger.upkeep import PodRef
from quotas.planner import reserved_nodes
from quotas.planner.amounts import GPU
from quotas.planner.refusals import Code
from quotas.planner.tolerations import is_condition

MOST_WOKEN = 50


def keep_from_all(txn: LedgerTransaction, places: Mapping[str, str]) -> list[PodRef]:
    """`places` replaces those kept so far. Returns pods to wake that are not in the queue."""
    others = [entry for entry in _entries(txn) if entry[2] is not None]
    return _store(txn, [*others, *((node, uid, None) for uid, node in places.items())])


def keep_for_starved(txn: LedgerTransaction, *, afresh: bool) -> list[PodRef]:
    """For the first such pod of each team, with its gang. Unless `afresh`, a node stays with its pod."""
    entries = _entries(txn)
    unbound = set(Workload.objects.unbound().filter(uid__in=[e[1] for e in entries]).values_list("uid", flat=True))
    entries = [entry for entry in entries if entry[2] is None or (entry[1] in unbound and not afresh)]
    teams = _starved(txn).exclude(team__in=[team for _, _, team in entries if team is not None])
    for team in teams.order_by().values_list("team", flat=True).distinct():
        if not txn.snapshot.policy_index.observes(team):
            entries += [(node, uid, team) for uid, node in _choose(txn, team).items()]
    return _store(txn, entries)


def _starved(txn: LedgerTransaction) -> WorkloadQuerySet:
    old = Q(queued_at__lte=txn.now - settings.STARVATION_TIME, size__gt=GPU)
    return Workload.objects.unbound().filter(old, unschedulable=True, demoted=False)


def _choose(txn: LedgerTransaction, team: str) -> dict[str, str]:
    snapshot, rows = txn.snapshot, _starved(txn).filter(team=team).order_by("-priority", "queued_at", "id")
    charged = Charge.objects.filter(until=None, team=team).values_list("node").annotate(Sum("amount"))
    if not (own := {node: int(amount) for node, amount in charged}):
        return {}
    down = {node for node, taints in placement.taints_by_node().items() if any(map(is_condition, taints))}
    free = {n: sum(amounts.values()) for n, amounts in free_by_node(capacity_by_node()).items() if n not in down}
    first = rows[0]
    pods = list(rows.filter(namespace=first.namespace, gang=first.gang)) if first.gang else [first]
    nodes = reserved_nodes.to_drain(snapshot, first.namespace, first.requests, first.node_terms, len(pods), free, own)
    return dict(zip((pod.uid for pod in pods), nodes, strict=False))


def _entries(txn: LedgerTransaction) -> list[tuple[str, str, str | None]]:
    return [(node, uid, team) for node, pods in txn.ledger.kept_nodes.items() for uid, team in pods.items()]


def _store(txn: LedgerTransaction, entries: list[tuple[str, str, str | None]]) -> list[PodRef]:
    nodes: dict[str, dict[str, str | None]] = defaultdict(dict)
    for node, uid, team in entries:
        nodes[node][uid] = team
    before = txn.ledger.kept_nodes
    if nodes == before:
        return []
    txn.update_ledger(kept_nodes=dict(nodes))
    if not (opened := [node for node in before.keys() - nodes.keys() if node in txn.snapshot.nodes]):
        return []
    queueing.widen_options(txn, Workload.objects.in_queue().filter(gated=False), opened)
    held = Workload.objects.filter(state=State.HELD, refusal_code=Code.NODE_KEPT)[:MOST_WOKEN]
    return [PodRef(*row) for row in held.values_list("uid", "namespace", "name")]
