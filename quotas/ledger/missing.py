"""Remembering what nodes and namespaces have lost, for a while for all pods, and for bound pods until they end."""

from collections.abc import Mapping

from quotas.ledger.models.inventory import MissingFacts
from quotas.ledger.models.workloads import Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import missing
from quotas.planner.demand import Node
from quotas.planner.missing import Labels, Missing
from quotas.planner.snapshot import Snapshot


def note_nodes(txn: LedgerTransaction, nodes: Mapping[str, Node | None]) -> None:
    """Before the snapshot learns that they are now so, or gone."""
    snapshot = txn.snapshot
    found = {
        name: missing.from_node(snapshot.policy_index, snapshot.last_known(name), node, for_bound_pod=False)
        for name, node in nodes.items()
        if name in snapshot.missing_from_nodes or (name in snapshot.class_of and snapshot.class_of[name].offers)
    }
    store(txn, MissingFacts.Kind.NODE, snapshot.missing_from_nodes, found)


def note_namespaces(txn: LedgerTransaction, namespaces: Mapping[str, Labels | None]) -> None:
    snapshot = txn.snapshot
    found = {
        name: missing.from_namespace(snapshot.policy_index, snapshot.last_known_labels(name), labels)
        for name, labels in namespaces.items()
    }
    store(txn, MissingFacts.Kind.NAMESPACE, snapshot.missing_from_namespaces, found)


def store(txn: LedgerTransaction, kind: str, before: Mapping[str, Missing], after: Mapping[str, Missing]) -> None:
    changed = {name: facts for name, facts in after.items() if facts != before.get(name, missing.NOTHING)}
    if changed:
        MissingFacts.objects.filter(kind=kind, name__in=changed).delete()
        rows = (
            MissingFacts(kind=kind, name=name, labels=facts.labels, units=facts.units, since=txn.now)
            for name, facts in changed.items()
            if facts
        )
        MissingFacts.objects.bulk_create(rows, batch_size=500)


def keep_for(pod: Workload, old: Snapshot, new: Snapshot) -> None:
    """Give a bound pod what the snapshot has stopped knowing, and take from it what is back or replaced."""
    policy_index = new.policy_index
    node_was = old.last_known(pod.node, pod.missing_from_node)
    labels_were = old.last_known_labels(pod.namespace, pod.missing_from_namespace)
    pod.keep_missing(
        missing.from_node(policy_index, node_was, new.last_known(pod.node), for_bound_pod=True),
        missing.from_namespace(policy_index, labels_were, new.last_known_labels(pod.namespace)),
    )
