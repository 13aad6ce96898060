"""The watcher's work on gangs and reclaim, where the ledger needs an answer from the API server or acts on it."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import msgspec
from django.conf import settings

from quotas.kube import events
from quotas.kube.calls import RunningCalls
from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats.disruption import DisruptionBudget
from quotas.kube.formats.objects import PodObject
from quotas.kube.gangs import read_size
from quotas.kube.wake import pod_path, wake
from quotas.ledger import gangs, state
from quotas.ledger.models.workloads import Ledger
from quotas.ledger.reclaim import preemptors, reserved_nodes, stages
from quotas.ledger.reclaim.preemptors import Preemptor, ReclaimInput
from quotas.ledger.reclaim.stages import Calls, Telling
from quotas.ledger.transactions import LedgerTransaction
from quotas.ledger.upkeep import PodRef
from quotas.planner.demand import Pod
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.reclaim import Plan
from quotas.planner.snapshot import Snapshot

log = logging.getLogger(__name__)

REREAD_SECONDS = 5  # for a gang that is not whole, and for preemptors when nothing has changed
SEARCH_SHARE = 0.2  # of the watcher's time, at most
SEARCH_SECONDS = 2  # in one go

_TOLERATES_ALL = [{"operator": "Exists"}]


class Lending:
    """Nothing here waits for the API server. The search for victims reads from it, so it runs in `searcher`."""

    def __init__(
        self,
        cluster: Cluster,
        txn: Callable[[], AbstractContextManager[LedgerTransaction]],
        threads: Executor,
        searcher: Executor,
    ) -> None:
        self._cluster, self._txn, self._searcher = cluster, txn, searcher
        self._sizes_read_at = self._search_after = self._searched_at = self._drained_at = 0.0
        self._searched_revision = -1
        self._searching: Future[Calls] | None = None
        self._hopeless: set[str] = set()  # shapes, kept while a search that was cut short is taken up again
        self._sizes: RunningCalls[tuple[PolicyIndex, gangs.Unready], int | None] = RunningCalls(
            threads, lambda asked: read_size(cluster, *asked), lambda asked: (asked[1].namespace, asked[1].name)
        )
        self._evictions = RunningCalls(threads, self._evict, lambda told: told.pod.key)
        self._warnings = RunningCalls(threads, partial(events.tell, cluster, events.NOTICE), lambda told: told[0].key)
        self._farewells = RunningCalls(
            threads, partial(events.tell, cluster, events.RECLAIMED), lambda told: told[0].key
        )
        self._wakes: RunningCalls[PodRef, None] = RunningCalls(threads, partial(wake, cluster), lambda pod: pod.key)

    def collect(self) -> None:
        if sizes := {(gang.namespace, gang.name): n for (_, gang), n in self._sizes.collect() if n is not None}:
            with self._txn() as txn:
                gangs.record_sizes(txn, sizes)
        if errors := self._evictions.collect():
            self._farewells.start(told for told, error in errors if not error)
            with self._txn() as txn:
                stages.note_evictions(txn, {told.pod.uid: error for told, error in errors})
        if self._searching and self._searching.done():
            search, self._searching = self._searching, None
            self._make(search.result())
        for calls in (self._warnings, self._farewells, self._wakes):
            calls.collect()

    def read_gang_sizes(self) -> None:
        again = time.monotonic() > self._sizes_read_at + REREAD_SECONDS
        self._sizes_read_at = time.monotonic() if again else self._sizes_read_at
        if unready := gangs.unready(also_incomplete=again):
            policy_index = state.current_snapshot().policy_index
            self._sizes.start((policy_index, gang) for gang in unready)

    def review(self) -> None:
        calls = Calls()
        afresh = time.monotonic() > self._drained_at + settings.STARVATION_TIME.total_seconds()
        self._drained_at = time.monotonic() if afresh else self._drained_at
        with self._txn() as txn:
            for gang in gangs.give_up_unplaced(txn):
                stages.evict_partly_bound(txn, gang, calls)
            calls.wake += reserved_nodes.keep_for_starved(txn, afresh=afresh)
        self._make(calls)

    def reclaim(self) -> None:
        self.collect()
        if stages.has_open():
            calls = Calls()
            with self._txn() as txn:
                stages.advance(txn, calls)
            self._make(calls)
        if self._searching or time.monotonic() < self._search_after:
            return
        ledger, now = state.read_ledger(), time.monotonic()
        snapshot = state.snapshot_at(ledger)
        is_stale = ledger.revision != self._searched_revision or now > self._searched_at + REREAD_SECONDS
        if snapshot.policy_index.policy.settings.reclaim and (is_stale or self._hopeless):
            self._searched_revision, self._searched_at = ledger.revision, now
            self._searching = self._searcher.submit(self._search_for_a_while, ledger, snapshot)

    def _search_for_a_while(self, ledger: Ledger, snapshot: Snapshot) -> Calls:
        calls, spent = Calls(), time.thread_time()
        self._search(ledger, snapshot, calls)
        self._search_after = time.monotonic() + (time.thread_time() - spent) * (1 / SEARCH_SHARE - 1)
        return calls

    def _search(self, ledger: Ledger, snapshot: Snapshot, calls: Calls) -> None:
        planners: dict[bool, _Planner] = {}
        stop_at = math.inf
        for preemptor in preemptors.waiting(ledger, snapshot):
            if preemptor.shape in self._hopeless:
                continue
            if time.monotonic() > stop_at:
                return
            observing = snapshot.policy_index.observes(preemptor.team)
            if observing not in planners:
                planners[observing] = _Planner(self._cluster, ReclaimInput(ledger, snapshot, observing=observing))
                stop_at = min(stop_at, time.monotonic() + SEARCH_SECONDS)
            reclaim_input = planners[observing].reclaim_input
            if plan := planners[observing].plan(preemptor):
                with self._txn() as txn:
                    stands = txn.snapshot is snapshot and stages.begin(
                        txn, preemptor, plan, reclaim_input.leaving, calls
                    )
            if plan and stands:
                reclaim_input.scene.apply(plan)
                reclaim_input.leaving |= {victim.uid: victim for victim in plan.victims}
            else:
                self._hopeless.add(preemptor.shape)
        self._hopeless.clear()

    def _make(self, calls: Calls) -> None:
        self._warnings.start(calls.warn)
        self._wakes.start(calls.wake)
        self._evictions.start(calls.evict)

    def _evict(self, told: Telling) -> str:
        """Why not, or nothing."""
        pod = told.pod
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            self._cluster.create(f"{pod_path(pod.namespace, pod.name)}/eviction", eviction)
        except ClusterError as error:
            if error.status not in (404, 409, 429):
                log.warning("Could not evict %s/%s: %s", pod.namespace, pod.name, error)
            return (
                "A disruption budget refused an eviction."
                if error.status == 429
                else f"An eviction failed with status {error.status}."
            )
        log.info("Evicted %s/%s", pod.namespace, pod.name)
        return ""


class _Planner:
    """Plans by what the ledger knows, reads the nodes that the plan touches, and plans again until none is unread."""

    def __init__(self, cluster: Cluster, reclaim_input: ReclaimInput) -> None:
        self._cluster, self.reclaim_input = cluster, reclaim_input
        self._read: set[str] = set()
        self._doomed = set(reclaim_input.leaving)
        self._budgets: dict[str, list[DisruptionBudget]] = {}

    def plan(self, preemptor: Preemptor) -> Plan | None:
        try:
            return self._plan(preemptor)
        except ClusterError as error:
            if error.status == 401:
                raise
            log.warning("Nothing is reclaimed for %s, since a read failed: %s", preemptor.pods[0], error)
            return None

    def _plan(self, preemptor: Preemptor) -> Plan | None:
        at_best = self.reclaim_input.needs_of(preemptor, {pod.uid: _TOLERATES_ALL for pod in preemptor.pods})
        if not self.reclaim_input.scene.plan(preemptor.team, at_best):
            return None  # as for most, and it took no call
        fresh = {pod.uid: self._cluster.find(pod_path(pod.namespace, pod.name)) for pod in preemptor.pods}
        specs = {uid: pod["spec"] for uid, pod in fresh.items() if pod and pod["metadata"]["uid"] == uid}
        if len(specs) < len(fresh) or any(spec.get("nodeName") for spec in specs.values()):
            return None
        needs = self.reclaim_input.needs_of(
            preemptor, {uid: spec.get("tolerations", []) for uid, spec in specs.items()}
        )
        while plan := self.reclaim_input.scene.plan(preemptor.team, needs):
            teams = {victim.team for victim in plan.victims}  # whose earlier victims may share a disruption budget
            earlier = [tenant for tenant in self.reclaim_input.leaving.values() if tenant.team in teams]
            nodes = {place.node for place in plan.places} | {tenant.node for tenant in plan.victims + earlier}
            if not (unread := nodes - self._read):
                break
            for node in unread:
                self._read_node(node)
        return plan

    def _read_node(self, node: str) -> None:
        pages = self._cluster.pages("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
        items = [msgspec.json.decode(raw, type=PodObject) for page in pages for raw in page.items or ()]
        pods = [pod for item in items if not (pod := replace(item.facts(), **item.spec.size())).over]  # type: ignore[arg-type]
        self.reclaim_input.note_residents(node, pods)
        for pod in (pod for pod in pods if pod.requests or pod.claims):
            self._note_budgets(pod)
        self._read.add(node)

    def _note_budgets(self, pod: Pod) -> None:
        scene = self.reclaim_input.scene
        if pod.namespace not in self._budgets:
            items = self._cluster.items(f"/apis/policy/v1/namespaces/{pod.namespace}/poddisruptionbudgets")
            self._budgets[pod.namespace] = [msgspec.convert(item, DisruptionBudget) for item in items]
            scene.disruptions.update(
                {b.metadata.uid: b.status.disruptions_allowed for b in self._budgets[pod.namespace]}
            )
        covering = [budget.metadata.uid for budget in self._budgets[pod.namespace] if budget.covers(pod.labels)]
        scene.budgets_of[pod.uid] = covering if len(covering) < 2 else ["none"]  # the API evicts no pod that has two
        if pod.uid in self._doomed and not pod.deadline:  # a budget does not know of a notice
            scene.disruptions.subtract(covering)
