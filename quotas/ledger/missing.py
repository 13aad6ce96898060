"""Remembering what nodes and namespaces have lost, for a while for all pods, and for bound pods until they end."""

from collections.abc import Mapping

from quotas.ledger.models.inventory import MissingFacts
from quotas.ledger.models.workloads import Workload
from quotas.ledger.transactions import Book
from quotas.planner import missing
from quotas.planner.demand import Node
from quotas.planner.missing import Labels, Missing
from quotas.planner.snapshot import Layout


def note_nodes(book: Book, nodes: Mapping[str, Node | None]) -> None:
    """Before the layout learns that they are now so, or gone."""
    layout = book.layout
    found = {
        name: missing.from_node(layout.rulebook, layout.last_known(name), node, for_bound_pod=False)
        for name, node in nodes.items()
        if name in layout.missing_from_nodes or (name in layout.class_of and layout.class_of[name].offers)
    }
    store(book, MissingFacts.Kind.NODE, layout.missing_from_nodes, found)


def note_namespaces(book: Book, namespaces: Mapping[str, Labels | None]) -> None:
    layout = book.layout
    found = {
        name: missing.from_namespace(layout.rulebook, layout.last_known_labels(name), labels)
        for name, labels in namespaces.items()
    }
    store(book, MissingFacts.Kind.NAMESPACE, layout.missing_from_namespaces, found)


def store(book: Book, kind: str, before: Mapping[str, Missing], after: Mapping[str, Missing]) -> None:
    changed = {name: facts for name, facts in after.items() if facts != before.get(name, missing.NOTHING)}
    if changed:
        MissingFacts.objects.filter(kind=kind, name__in=changed).delete()
        rows = (
            MissingFacts(kind=kind, name=name, labels=facts.labels, units=facts.units, since=book.now)
            for name, facts in changed.items()
            if facts
        )
        MissingFacts.objects.bulk_create(rows, batch_size=500)


def keep_for(pod: Workload, old: Layout, new: Layout) -> None:
    """Give a bound pod what the layout has stopped knowing, and take from it what is back or replaced."""
    rulebook = new.rulebook
    node_was = old.last_known(pod.node, pod.missing_from_node)
    labels_were = old.last_known_labels(pod.namespace, pod.missing_from_namespace)
    pod.keep_missing(
        missing.from_node(rulebook, node_was, new.last_known(pod.node), for_bound_pod=True),
        missing.from_namespace(rulebook, labels_were, new.last_known_labels(pod.namespace)),
    )
