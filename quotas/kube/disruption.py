"""Reading whether PodDisruptionBudgets let a reclaim's victims go, all of them, before the first is touched."""

from collections import Counter
from collections.abc import Collection, Iterator

import msgspec

from quotas.kube.client import Cluster
from quotas.kube.formats.disruption import DisruptionBudget
from quotas.kube.formats.objects import PodObject
from quotas.ledger.reclaim.stages import Vetting


def shielded(cluster: Cluster, vetting: Vetting) -> set[str]:
    """The UIDs of pods that must stay: victims, and the others under their budgets, so that none is tried in vain."""
    victims = [pod.uid for pod in vetting.victims]
    namespaces = {pod.namespace for pod in vetting.victims}
    return {uid for namespace in namespaces for uid in _in_namespace(cluster, namespace, victims, vetting.promised)}


def _in_namespace(cluster: Cluster, namespace: str, victims: list[str], promised: Collection[str]) -> Iterator[str]:
    items = cluster.items(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")
    if not (budgets := [msgspec.convert(item, DisruptionBudget) for item in items]):
        return
    covering: dict[str, list[str]] = {}
    for page in cluster.pages(f"/api/v1/namespaces/{namespace}/pods"):
        for pod in (msgspec.json.decode(raw, type=PodObject) for raw in page.items or ()):
            if pod.spec.node_name and not pod.is_finished and not pod.metadata.deletion_timestamp:
                covering[pod.metadata.uid] = [b.metadata.uid for b in budgets if b.covers(pod.metadata.labels or {})]
    left = Counter({budget.metadata.uid: budget.status.disruptions_allowed for budget in budgets})
    left.subtract(budget for uid in promised for budget in covering.get(uid, ()))
    allowed = set()
    for uid in victims:
        if len(its := covering.get(uid, [])) == 1 and left[its[0]] > 0:
            left[its[0]] -= 1
            allowed.add(uid)
    for uid, its in covering.items():  # the API evicts no pod that has two budgets
        if its and uid not in allowed and uid not in promised and (len(its) > 1 or left[its[0]] <= 0):
            yield uid
