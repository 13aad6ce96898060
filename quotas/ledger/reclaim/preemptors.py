"""What reclaim reads: who waits within a guarantee, and the cluster as `planner.reclaim` wants it. Takes no lock."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from django.db.models import Q

from quotas.ledger import gangs, placement, state
from quotas.ledger.models.reclaim import Eviction, Reclaim, Stage
from quotas.ledger.models.workloads import Ledger, State, Tally, Workload
from quotas.planner.admission import demand_on
from quotas.planner.amounts import ANY, GPU, Amounts, by_model
from quotas.planner.demand import Pod, Share
from quotas.planner.guarantees import Standing
from quotas.planner.queueing import Purpose
from quotas.planner.reclaim import Need, Scene, Tenant
from quotas.planner.refusals import Refusal
from quotas.planner.snapshot import NodeClass, Snapshot
from quotas.planner.taints import RawTaint
from quotas.planner.tolerations import Toleration, keeps_off
from quotas.planner.usage import Usage, count

SECOND_TRY_AFTER = timedelta(minutes=10)
# A pod that terminates for longer, or is this far past its deadline, is not waited for.
SOON_GONE = timedelta(minutes=2)
MOST_ALIKE = 50  # preemptors of one shape in one pass

_MOVING = (Purpose.TURN, Purpose.PREEMPTION, Purpose.RECLAIM)
_OUT_OF_SERVICE = {f"node.kubernetes.io/{name}" for name in ("not-ready", "unreachable", "unschedulable")}


@dataclass(frozen=True)
class Preemptor:
    key: str
    pods: list[Workload]  # one, or what a gang lacks

    @property
    def team(self) -> str:
        return self.pods[0].team

    @property
    def shape(self) -> str:
        """Those of one shape fare alike. The owner stands in for tolerations, which are not stored."""
        first = self.pods[0]
        asks = (first.requests, first.cpu, first.memory, first.node_terms)
        return repr((len(self.pods), first.team, first.state, first.owner_name, asks))


def key_of(pod: Workload) -> str:
    return f"{pod.namespace}/{pod.gang}" if gangs.is_bound_to_others(pod) else pod.uid


def running_totals() -> Counter[tuple[str, str]]:
    rows = Tally.objects.exclude(running=0).values_list("team", "model", "running")
    return Counter({(team, model): amount for team, model, amount in rows})


def nodes_out_of_service() -> set[str]:
    """Nobody is evicted to make room on these, whatever the preemptor tolerates."""
    taints = placement.taints_by_node()
    return {node for node in taints if any(taint["key"] in _OUT_OF_SERVICE for taint in taints[node])}


def waiting(ledger: Ledger, snapshot: Snapshot) -> list[Preemptor]:
    """Those that were turned away and whose teams have guarantee to spare, by priority and age."""
    policy_index, standing = snapshot.policy_index, Standing(snapshot.policy_index, running_totals())
    sliver = GPU // 100
    owed = [
        team
        for team in policy_index.teams
        if any(
            standing.is_within(team, {model: sliver, ANY: sliver})
            for model in ("", *by_model(policy_index.own_guarantee(team)))
        )
    ]
    turned_away = Q(unschedulable=True) | Q(refused_by_filter=True) | Q(refused_by_preempt=True)
    rows = Workload.objects.unbound().filter(turned_away, team__in=owed).exclude(reserved_for__in=_MOVING)
    pods = list(rows.order_by("demoted", "-priority", "queued_at", "id"))
    if not pods:
        return []
    lately = Q(stage=Stage.FAILED, ended_at__gt=ledger.now - SECOND_TRY_AFTER)
    taken = set(Reclaim.objects.filter(Q(ended_at=None) | lately).values_list("claimant", flat=True))
    members = gangs.grouped(gangs.live_members({(pod.namespace, pod.gang) for pod in pods if pod.gang}))
    found, alike = [], Counter[str]()
    unready = {key for key, gang in members.items() if isinstance(gangs.starters(gang), Refusal)}
    for pod in pods:
        if key_of(pod) in taken or (pod.namespace, pod.gang) in unready:
            continue
        if not (together := _with_its_gang(pod, members)):
            continue
        preemptor = Preemptor(key_of(pod), together)
        taken.add(preemptor.key)
        alike[preemptor.shape] += 1
        if alike[preemptor.shape] <= MOST_ALIKE:
            found.append(preemptor)
    return found


def _with_its_gang(pod: Workload, members: Mapping[gangs.Key, list[Workload]]) -> list[Workload]:
    """The pods that its gang needs to reach its size. Beyond that, each claims alone."""
    gang = members.get((pod.namespace, pod.gang), [pod])
    needed = gangs.starters(gang)
    if isinstance(needed, Refusal):
        return []
    admitted = [member for member in gang if member.state != State.RUNNING and not member.awaits_gang]
    admitted.sort(key=lambda member: not member.gang_started_at)
    lacking = gangs.size_of(gang) - sum(member.state == State.RUNNING for member in gang)
    return (admitted + needed)[: max(0, lacking)] or [pod]


class ReclaimInput:
    """With `observing`, pods of observed teams may be chosen, and what would have been done counts as done."""

    def __init__(self, ledger: Ledger, snapshot: Snapshot, *, observing: bool) -> None:
        self.ledger, self.snapshot, self._observing = ledger, snapshot, observing
        plans = Reclaim.objects.filter(ended_at=None).exclude(stage="" if observing else Stage.OBSERVED)
        doomed = set(Eviction.objects.filter(reclaim__in=plans).values_list("uid", flat=True))
        refused = Eviction.objects.filter(tried_at__gt=ledger.now - SECOND_TRY_AFTER).exclude(error="")
        self._refused = set(refused.values_list("uid", flat=True))
        self.leaving: dict[str, Tenant] = {}
        self._tenants: dict[str, Tenant] = {}
        for pod in Workload.objects.filter(state=State.RUNNING).defer("message", "node_terms", "options").iterator():
            tenant = self._tenant(pod)
            if pod.uid in doomed or (pod.deadline and abs(pod.deadline - ledger.now) < SOON_GONE):
                self.leaving[pod.uid] = tenant
            else:  # one that stops slowly takes up room, but no longer makes its team a borrower
                self._tenants[pod.uid] = replace(tenant, amounts={}, gang="") if pod.deadline else tenant
        self.scene = Scene(snapshot.policy_index, self._usage(), _capacity(snapshot), self._tenants.values())
        self._expected: dict[str, Amounts] = {}
        self._expect({uid: place for plan in plans for uid, place in plan.places.items()})

    def needs_of(self, preemptor: Preemptor, tolerations: Mapping[str, Sequence[Toleration]]) -> list[Need]:
        choices: dict[str, list[tuple[Amounts, list[str]]]] = {}
        needs, barred = [], self._down | self._drained_for_others(preemptor)
        for pod in preemptor.pods:
            if (shape := repr((pod.requests, pod.node_terms, tolerations[pod.uid]))) not in choices:
                choices[shape] = self._choices(pod, tolerations[pod.uid], barred)
            self.scene.expect(pod.team, self._expected.pop(pod.uid, {}), -1)
            secured = (
                pod.amounts if pod.state == State.HELD else {} if pod.reserved_for == Purpose.KEPT else pod.reserved
            )
            needs.append(Need(pod.uid, _takes(pod), choices[shape], secured, [Share(*share) for share in pod.shares]))
        return needs

    def note_residents(self, node: str, pods: Iterable[Pod]) -> None:
        """All that is bound to a node, as the API server has it. The ledger knows only the GPU pods."""
        for pod in pods:
            if pod.uid not in self._tenants and pod.uid not in self.leaving and pod.uid not in self._placed:
                amount = self.snapshot.charge(pod.requests, node).get(ANY, 0)
                self.scene.occupy(node, {**pod.requests, "cpu": pod.cpu, "memory": pod.memory, ANY: amount})

    def _tenant(self, pod: Workload) -> Tenant:
        policy_index, started_at = self.snapshot.policy_index, pod.bound_at or self.ledger.now
        too_young = self.ledger.now - started_at < timedelta(seconds=policy_index.policy.settings.min_run_seconds)
        spared = (
            pod.protected or pod.owner_kind == "DaemonSet" or (policy_index.observes(pod.team) and not self._observing)
        )
        takes, gang = _takes(pod) | {ANY: pod.amounts.get(ANY, 0)}, key_of(pod) if gangs.is_bound_to_others(pod) else ""
        evictable = not (too_young or spared or pod.deadline or pod.uid in self._refused)
        return Tenant(
            pod.uid, pod.team, pod.node, pod.amounts, takes, pod.priority, started_at, evictable, gang, pod.cards
        )

    def _usage(self) -> Usage:
        usage, chain = state.usage_of(Tally.objects.all()), self.snapshot.policy_index.chain
        for tenant in self.leaving.values():
            count(usage.used, chain(tenant.team), tenant.amounts, -1)
        for team, kept in Workload.objects.filter(reserved_for=Purpose.KEPT).values_list("team", "reserved"):
            usage.reserve(chain(team), kept, -1)
        return usage

    def _expect(self, places: Mapping[str, tuple[str, Amounts]]) -> None:
        """Pods that have a place from an earlier plan, and others that are about to start."""
        starting = Q(state=State.HELD, unschedulable=False) | Q(reserved_for__in=[Purpose.TURN, Purpose.PREEMPTION])
        self._placed: set[str] = set()
        for pod in Workload.objects.unbound().filter(starting | Q(uid__in=list(places))):
            self._expected[pod.uid] = pod.amounts or pod.reserved
            if pod.uid in places:
                node, self._expected[pod.uid] = places[pod.uid]
                self.scene.occupy(node, _takes(pod) | {ANY: self._expected[pod.uid].get(ANY, 0)})
                self._placed.add(pod.uid)
            self.scene.expect(pod.team, self._expected[pod.uid])

    def _drained_for_others(self, preemptor: Preemptor) -> set[str]:
        """The nodes that its team is kept off, for the sake of a pod that has starved."""
        uids, kept = {pod.uid for pod in preemptor.pods}, self.ledger.kept_nodes
        return {node for node, pods in kept.items() if preemptor.team in pods.values() and uids.isdisjoint(pods)}

    def _choices(
        self, pod: Workload, tolerations: Sequence[Toleration], barred: set[str]
    ) -> list[tuple[Amounts, list[str]]]:
        snapshot, requests = self.snapshot, self.snapshot.policy_index.gpu_requests(pod.requests)
        barred = barred | {n for n, taints in self._taints.items() if any(keeps_off(t, tolerations) for t in taints)}
        by_class: dict[NodeClass, list[str]] = defaultdict(list)
        for names in snapshot.matching(pod.node_terms):
            by_class[snapshot.class_of[names[0]]] += [name for name in names if name not in barred]
        facts = Pod(pod.uid, pod.namespace, pod.name, pod.requests, claims=tuple(pod.claims))
        choices = []
        for node_class, names in by_class.items():
            demand = demand_on(snapshot, pod.namespace, requests, node_class)
            if demand and not isinstance(demand, Refusal):
                choices.append((demand, placement.screen(self.ledger, snapshot, facts, names).passed))
        return choices

    @cached_property
    def _taints(self) -> dict[str, list[RawTaint]]:
        return placement.taints_by_node()

    @cached_property
    def _down(self) -> set[str]:
        return nodes_out_of_service()


def _takes(pod: Workload) -> dict[str, int]:
    return {**pod.requests, "cpu": pod.cpu, "memory": pod.memory}


def _capacity(snapshot: Snapshot) -> dict[str, dict[str, int]]:
    return {
        name: {**node.allocatable, "cpu": node.cpu, "memory": node.memory, ANY: snapshot.capacity(name).get(ANY, 0)}
        for name, node in snapshot.nodes.items()
    }
