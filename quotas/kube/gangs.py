"""Reading the size of a gang from the object that defines it."""

import logging
from datetime import timedelta

import msgspec

from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats import gang_names, gang_sizes
from quotas.kube.formats.objects import PodObject
from quotas.ledger.gangs import Unready
from quotas.planner.gangs import MAX_SIZE
from quotas.planner.policy_index import PolicyIndex

log = logging.getLogger(__name__)

MISSING_FOR = timedelta(seconds=30)  # a PodGroup may be created after its pods


def read_size(cluster: Cluster, policy_index: PolicyIndex, gang: Unready) -> int | None:
    """In pods that need quota. A gang that cannot be read has the size 1, so its pods are admitted one by one."""
    kind, _, name = gang.name.partition("/")
    try:
        size = 0 if kind == gang_names.OWN else _minimum(cluster, policy_index, gang, kind, name)
        if size is not None and (size > gang.present or kind == gang_names.OWN):
            size = _less_others(cluster, policy_index, gang, size)
    except ClusterError as error:
        if error.status in (0, 401):
            raise
        if error.status not in (400, 403, 404) and (gang.is_sized or gang.waited <= MISSING_FOR):
            return None  # it may pass, as when a conversion webhook is down
        log.warning("The pods of %s in %s are admitted one by one: %s", gang.name, gang.namespace, error)
        return 1
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        log.warning(
            "The pods of %s in %s are admitted one by one: it has no size (%r)", gang.name, gang.namespace, error
        )
        return 1
    return size if size is None else max(0, min(size, MAX_SIZE))


def _minimum(cluster: Cluster, policy_index: PolicyIndex, gang: Unready, kind: str, name: str) -> int | None:
    version, plural = gang_sizes.COLLECTIONS[kind]
    path = f"/apis/{version}/namespaces/{gang.namespace}/{plural}"
    # An annotation may hold anything, so the name goes into a selector and not into the path.
    if found := cluster.get(path, fieldSelector=f"metadata.name={name}")["items"]:
        return gang_sizes.minimum(kind, found[0].get("spec", {}), policy_index.gpu_requests)
    return 1 if gang.waited > MISSING_FOR else None


def _less_others(cluster: Cluster, policy_index: PolicyIndex, gang: Unready, size: int) -> int:
    """Members that have succeeded, or ask for no GPU, count towards the size and need no quota."""
    kind, _, name = gang.name.partition("/")
    selector = {"labelSelector": f"{gang_names.LABELS[kind]}={name}"} if kind in gang_names.LABELS else {}
    others = 0
    for page in cluster.pages(f"/api/v1/namespaces/{gang.namespace}/pods", **selector):
        for item in (msgspec.json.decode(raw, type=PodObject) for raw in page.items or ()):
            pod = item.facts()
            if pod.gang == gang.name:
                size = max(size, 0 if pod.over else pod.gang_size or 0)
                succeeded = bool(item.status and item.status.phase == "Succeeded")
                if pod.claims or policy_index.gpu_requests(pod.requests):
                    others += succeeded
                elif kind in gang_sizes.COUNTS_OTHER_PODS:
                    others += succeeded or not pod.over
    return size - others
