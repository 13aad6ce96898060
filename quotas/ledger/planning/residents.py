"""What pods without GPUs take of the GPU nodes. They have no rows of their own."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from quotas.ledger.models.inventory import Residents
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.jobs import Takes
from quotas.planner.snapshot import Snapshot


class ResidentCount:
    """The watcher's, kept from one list of all pods to the next."""

    def __init__(self) -> None:
        self._pods: dict[str, tuple[str, Takes]] = {}
        self._shapes: dict[tuple[str, Takes], tuple[str, Takes]] = {}  # many pods share one
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        self._stored: dict[str, Mapping[str, int]] = dict(Residents.objects.values_list("node", "takes"))
        self._unsaved = set(self._stored)

    def note(self, uid: str, node: str, takes: Takes) -> None:
        """No node means that the pod takes nothing."""
        old, new = self._pods.pop(uid, None), (node, takes) if node else None
        if new:
            if len(self._shapes) > 2 * len(self._pods):
                self._shapes.clear()
            self._pods[uid] = self._shapes.setdefault(new, new)
        for place, sign in ((old, -1), (new, 1)) if old != new else ():
            if place:
                self._totals[place[0]].update({name: sign * units for name, units in place[1]})
                self._unsaved.add(place[0])

    def has_news(self, snapshot: Snapshot) -> bool:
        return bool(self._due(snapshot))

    def store(self, txn: LedgerTransaction) -> None:
        due = self._due(txn.snapshot)
        news = {node: takes for node in due if (takes := dict(+self._totals[node])) != self._stored.get(node, {})}
        rows = [Residents(node=node, takes=takes, changed=txn.ledger.revision + 1) for node, takes in news.items()]
        Residents.objects.bulk_create(
            rows, batch_size=500, update_conflicts=True, unique_fields=["node"], update_fields=["takes", "changed"]
        )
        self._stored |= news
        self._unsaved = {node for node in self._unsaved - due if +self._totals[node]}
        if news:
            txn.raise_revision()
            txn.replan = True

    def _due(self, snapshot: Snapshot) -> set[str]:
        """Other nodes stay unsaved, since they may yet turn out to have GPUs."""
        classes = snapshot.class_of
        return {node for node in self._unsaved if node in self._stored or (node in classes and classes[node].offers)}


def forget_lost_nodes(txn: LedgerTransaction) -> None:
    """After a list, when every process starts afresh."""
    gone = [node for node in Residents.objects.values_list("node", flat=True) if node not in txn.snapshot.nodes]
    Residents.objects.filter(node__in=gone, takes={}).delete()
