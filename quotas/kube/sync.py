"""One pass that makes the cluster match the policy as it is now. Safe to run twice, late or out of order.

After a change to a few namespaces or nodes, a pass looks at those alone. The periodic pass looks at everything.
"""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.conf import settings

from quotas.common.locks import exclusive
from quotas.kube import configmaps, queues, taints
from quotas.kube.client import Cluster, ClusterError, Json
from quotas.kube.formats import published
from quotas.ledger import state, sync
from quotas.ledger.models.inventory import Namespace, Node
from quotas.ledger.models.sync import SyncState, SyncTarget
from quotas.ledger.sync import Result, Target
from quotas.planner.differences import changed_namespaces, changed_nodes
from quotas.planner.snapshot import Snapshot
from quotas.planner.taints import desired_taints

log = logging.getLogger(__name__)

PARALLEL_CALLS = 8
FEW_CHANGES = 50  # past that many namespaces or nodes, one list is cheaper than a read for each

Results = dict[Target, Result | None]

_last_pass: tuple[str, Snapshot] | None = None  # of this process, with its stamp


class _Change(NamedTuple):
    old: Snapshot
    namespaces: set[str]
    nodes: set[str]


def sync_cluster(*, even_if_unchanged: bool) -> None:
    global _last_pass
    with exclusive("sync"):
        last, ledger = SyncState.objects.get(), state.read_ledger()
        stamp = f"{ledger.policy_stamp}/{ledger.inventory_stamp}"
        # Before the watcher has stored the namespaces, every team's ConfigMap would look unwanted.
        if last.paused or not ledger.inventory_stamp or (stamp == last.stamp and not even_if_unchanged):
            return
        snapshot = state.snapshot_at(ledger)
        change = None if even_if_unchanged else _small_change(last, snapshot)
        _last_pass = None  # one that fails may have written a part
        try:
            with Cluster.connect(settings.KUBECONFIG) as cluster, ThreadPoolExecutor(PARALLEL_CALLS) as calls:
                results = (
                    _sync_change(cluster, calls, snapshot, change) if change else _sync_all(cluster, calls, snapshot)
                )
        except ClusterError as error:
            log.warning("Sync failed: %s", error)
            sync.record_failure(str(error))
            return
        ours = {target: result for target, result in results.items() if result}
        sync.record_pass(stamp, ours, among=results.keys() if change else None)
        _last_pass = (stamp, snapshot)


def _small_change(last: SyncState, snapshot: Snapshot) -> _Change | None:
    """Only if this process made the last pass, and the policy is the same."""
    if not _last_pass or _last_pass[0] != last.stamp or last.error:
        return None
    old = _last_pass[1]
    if old.policy_index is not snapshot.policy_index or old.device_classes != snapshot.device_classes:
        return None
    namespaces, nodes = changed_namespaces(old, snapshot), changed_nodes(old, snapshot)
    is_small = len(namespaces) + len(nodes) <= FEW_CHANGES and namespaces.isdisjoint(published.own_namespaces())
    return _Change(old, namespaces, nodes) if is_small else None


def _sync_all(cluster: Cluster, calls: ThreadPoolExecutor, snapshot: Snapshot) -> Results:
    if settings.NAMESPACE not in snapshot.namespaces:
        _create_namespace(cluster)
    namespaces = Namespace.objects.filter(terminating=False).values_list("name", flat=True)
    desired = published.desired_objects(snapshot, namespaces)
    secrets = {*sync.known_targets("Secret"), *(target for target in desired if target.kind == "Secret")}
    results = _sync_objects(cluster, calls, desired, configmaps.find_ours(cluster, secrets))
    results |= _sync_taints(cluster, calls, snapshot, Node.objects.all(), sync.known_targets("Node"))
    return results | queues.reconcile(cluster, calls, snapshot)


def _sync_change(cluster: Cluster, calls: ThreadPoolExecutor, snapshot: Snapshot, change: _Change) -> Results:
    """Every target that it looks at is in the answer."""
    live = Namespace.objects.filter(name__in=change.namespaces, terminating=False).values_list("name", flat=True)
    before = published.team_objects(change.old, change.namespaces & change.old.namespaces.keys())
    desired = published.team_objects(snapshot, live)
    if change.nodes:
        before |= published.scheduler_objects(change.old)
        desired |= published.scheduler_objects(snapshot)
    targets = {target for target in before.keys() | desired.keys() if before.get(target) != desired.get(target)}
    desired = {target: data for target, data in desired.items() if target in targets}
    results: Results = dict.fromkeys(targets)
    results |= _sync_objects(cluster, calls, desired, configmaps.find_named(cluster, targets))
    if change.nodes:
        known = sync.known_targets("Node", change.nodes)
        results |= dict.fromkeys([*known, *sync.known_targets(queues.KIND)])
        results |= _sync_taints(cluster, calls, snapshot, Node.objects.filter(name__in=change.nodes), known)
        results |= queues.reconcile(cluster, calls, snapshot)
    return results


def _sync_objects(
    cluster: Cluster, calls: ThreadPoolExecutor, desired: published.Objects, present: Mapping[Target, Json]
) -> Results:
    def reconcile(target: Target) -> Result | None:
        if target in desired:
            return configmaps.write(cluster, target, desired[target], present.get(target), adopt=settings.ADOPT_OBJECTS)
        return configmaps.remove(cluster, target, present[target])

    results = {target: configmaps.as_it_stands(data, present.get(target)) for target, data in desired.items()}
    targets = [*(target for target, result in results.items() if not result), *present.keys() - desired.keys()]
    return results | dict(zip(targets, calls.map(reconcile, targets), strict=True))


def _create_namespace(cluster: Cluster) -> None:
    with suppress(ClusterError):  # if it is still missing, the policy's ConfigMap records that
        if cluster.find(f"/api/v1/namespaces/{settings.NAMESPACE}") is None:
            cluster.create(
                "/api/v1/namespaces", {"metadata": {"name": settings.NAMESPACE, "labels": configmaps.OUR_LABEL}}
            )


def _sync_taints(
    cluster: Cluster,
    calls: ThreadPoolExecutor,
    snapshot: Snapshot,
    stored: Iterable[Node],
    known: Mapping[Target, SyncTarget],
) -> Results:
    """The watcher's copy shows which nodes need a write, so a pass with nothing to do reads no node."""
    desired = partial(desired_taints, snapshot.policy_index.policy)
    nodes = {Target("Node", "", node.name): node for node in stored}

    def reconcile(target: Target) -> Result | None:
        node, last = nodes[target], known.get(target)
        # After a change the copy may predate our own last write, and so look right by chance.
        unchanged = last is not None and last.desired == taints.summary(desired(node.facts()))
        return taints.reconcile(cluster, node, desired, trust_stored=unchanged)

    targets = [t for t, node in nodes.items() if t in known or node.owned_taints or desired(node.facts())]
    return dict(zip(targets, calls.map(reconcile, targets), strict=True))
