"""One pass that makes the cluster match the policy as it is now. Safe to run twice, late or out of order."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from django.conf import settings

from quotas.cluster import configmaps, queues, taints
from quotas.cluster.client import Cluster, ClusterError
from quotas.formats.published import desired_objects
from quotas.models import Namespace, Node, SyncState
from quotas.rules.layout import Layout
from quotas.rules.taints import desired_taints
from quotas.services import state, sync
from quotas.services.locks import exclusive
from quotas.services.sync import Result, Target

log = logging.getLogger(__name__)

PARALLEL_CALLS = 8


def sync_cluster(*, even_if_unchanged: bool) -> None:
    with exclusive("sync"):
        last, ledger = SyncState.objects.get(), state.read_ledger()
        stamp = f"{ledger.policy_stamp}/{ledger.inventory_stamp}"
        # Before the watcher has stored the namespaces, every team's ConfigMap would look unwanted.
        if last.paused or not ledger.inventory_stamp or (stamp == last.stamp and not even_if_unchanged):
            return
        layout = state.layout_at(ledger)
        try:
            with Cluster.connect(settings.KUBECONFIG) as cluster, ThreadPoolExecutor(PARALLEL_CALLS) as calls:
                results = _sync_objects(cluster, calls, layout) | _sync_taints(cluster, calls, layout)
                results |= queues.reconcile(cluster, calls, layout)
        except ClusterError as error:
            log.warning("Sync failed: %s", error)
            sync.record_failure(str(error))
            return
        sync.record_pass(stamp, {target: result for target, result in results.items() if result})


def _sync_objects(cluster: Cluster, calls: ThreadPoolExecutor, layout: Layout) -> dict[Target, Result | None]:
    if settings.NAMESPACE not in layout.namespaces:
        _create_namespace(cluster)
    desired = desired_objects(layout, list(Namespace.objects.filter(terminating=False).values_list("name", flat=True)))
    secrets = {*sync.known_targets("Secret"), *(target for target in desired if target.kind == "Secret")}
    present = configmaps.find_ours(cluster, secrets)

    def reconcile(target: Target) -> Result | None:
        if target in desired:
            return configmaps.write(cluster, target, desired[target], present.get(target), adopt=settings.ADOPT_OBJECTS)
        return configmaps.remove(cluster, target, present[target])

    targets = [*desired, *present.keys() - desired.keys()]
    return dict(zip(targets, calls.map(reconcile, targets), strict=True))


def _create_namespace(cluster: Cluster) -> None:
    with suppress(ClusterError):  # if it is still missing, the policy's ConfigMap records that
        if cluster.find(f"/api/v1/namespaces/{settings.NAMESPACE}") is None:
            cluster.create(
                "/api/v1/namespaces", {"metadata": {"name": settings.NAMESPACE, "labels": configmaps.OUR_LABEL}}
            )


def _sync_taints(cluster: Cluster, calls: ThreadPoolExecutor, layout: Layout) -> dict[Target, Result | None]:
    """The watcher's copy shows which nodes need a write, so a pass with nothing to do reads no node."""
    desired = partial(desired_taints, layout.rulebook.policy)
    known = sync.known_targets("Node")
    nodes = {Target("Node", "", node.name): node for node in Node.objects.all()}

    def reconcile(target: Target) -> Result | None:
        node, last = nodes[target], known.get(target)
        # After a change the copy may predate our own last write, and so look right by chance.
        unchanged = last is not None and last.desired == taints.summary(desired(node.facts()))
        return taints.reconcile(cluster, node, desired, trust_stored=unchanged)

    targets = [t for t, node in nodes.items() if t in known or node.owned_taints or desired(node.facts())]
    return dict(zip(targets, calls.map(reconcile, targets), strict=True))
