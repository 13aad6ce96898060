"""The pods of a file as the planner's jobs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from django.conf import settings
from django.core.exceptions import ValidationError

from quotas.ledger import gangs
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.planning.mirror import View
from quotas.planner.jobs import JobSpec, Run
from quotas.planner.refusals import Refusal
from quotas.workloads.submitted import Submitted

# Each shape of pod is compared with every node, and is ranked afresh after every start.
MOST_SHAPES = 200
MOST_SHAPES_TIMES_NODES = 200_000
MOST_SHAPES_TIMES_PODS = 40_000


@dataclass(frozen=True)
class Unit:
    """One pod, or one gang."""

    spec: JobSpec
    further: Sequence[JobSpec] = ()  # pods beyond the gang's size, which follow one by one once it has started
    obstacle: Refusal | None = None  # that keeps it out of the queue
    present: int = 0  # of its pods wait in the cluster already
    kept: Run | None = None  # what its running gang keeps for the pods that it has lost


@dataclass(frozen=True)
class Proposal:
    """An object of the file, or a gang that spans several."""

    kind: str
    name: str
    namespace: str
    team: str
    pods: int
    amount: int
    units: list[Unit] = field(default_factory=list)


def proposals_of(view: View, objects: Sequence[Submitted]) -> list[Proposal]:
    observes, specs = view.cluster.policy_index.observes, _Specs(view)
    members: dict[object, list[Workload]] = defaultdict(list)
    firsts: list[list[list[Workload]]] = [[] for _ in objects]
    for item, its_own in zip(objects, firsts, strict=True):
        for pod in item.pods:
            key = (pod.team, pod.namespace, pod.gang) if pod.awaits_gang and not observes(pod.team) else pod.uid
            if key not in members:
                its_own.append(members[key])
            members[key].append(pod)
    proposals, present = [], _rest_of_gangs(members.values())
    for item, groups in zip(objects, firsts, strict=True):
        if pods := [pod for group in groups for pod in group]:
            kind, _, name = pods[-1].gang.partition("/") if len(pods) > len(item.pods) else (item.kind, "", item.name)
            units = [
                specs.unit(group, present.get((item.namespace, group[0].gang), []), is_gang=not observes(item.team))
                for group in groups
            ]
            amount = sum(pod.size for pod in pods)
            proposals.append(Proposal(kind, name, item.namespace, item.team, len(pods), amount, units))
    return proposals


def _rest_of_gangs(groups: Iterable[list[Workload]]) -> dict[gangs.Key, list[Workload]]:
    """The cluster's members of gangs that the file makes only a part of. A pod of the file stands for its namesake."""
    parts = [pods for pods in groups if pods[0].awaits_gang and isinstance(gangs.starters(pods), Refusal)]
    if not (keys := {(pods[0].namespace, pods[0].gang) for pods in parts}):
        return {}
    names = {(pod.namespace, pod.name) for pods in parts for pod in pods}
    return gangs.grouped(pod for pod in gangs.live_members(keys) if (pod.namespace, pod.name) not in names)


def check_variety(objects: Sequence[Submitted], nodes: int) -> None:
    pods = [pod for item in objects for pod in item.pods]
    most = min(MOST_SHAPES, MOST_SHAPES_TIMES_NODES // max(1, nodes), MOST_SHAPES_TIMES_PODS // len(pods))
    if (shapes := len(set(map(_likeness, pods)))) > most:
        raise ValidationError(
            {
                "manifest": f"It makes {shapes:,} different kinds of GPU pod. With {len(pods):,} pods on this cluster, "
                f"at most {most} can be judged together. Ask about fewer objects at a time."
            }
        )


class _Specs:
    """Each shape is read once, however many pods have it."""

    def __init__(self, view: View) -> None:
        self._picture = view.picture
        self._known: dict[object, JobSpec] = {}

    def unit(self, pods: list[Workload], present: list[Workload], *, is_gang: bool) -> Unit:
        if not (is_gang and pods[0].awaits_gang):
            return Unit(self._of(pods))
        starters = gangs.starters(pods)
        if isinstance(starters, Refusal):
            return self._joining(pods, present) or Unit(self._of(pods), obstacle=starters)
        return Unit(self._of(starters), [self._of([pod]) for pod in pods[len(starters) :]])

    def _joining(self, pods: list[Workload], present: list[Workload]) -> Unit | None:
        """None unless the gang is whole with both."""
        starters, waiting = gangs.starters([*present, *pods]), sum(pod.awaits_gang for pod in present)
        if isinstance(starters, Refusal) or (waiting and len(starters) <= waiting):
            return None
        runs, key = [pod.state == State.RUNNING for pod in present if not pod.awaits_gang], gangs.key_of(pods[0])
        completes, starters = bool(starters) and any(runs), starters or pods[:1]
        spec = self._of(starters)._replace(joins=self._picture.run_of_gang(key) if runs else "", completes=completes)
        further = [self._of([pod]) for pod in pods[len(starters) - waiting :]]
        return Unit(spec, further, present=waiting, kept=self._picture.coming(key) if runs and all(runs) else None)

    def _of(self, pods: Sequence[Workload]) -> JobSpec:
        alike: dict[object, list[Workload]] = defaultdict(list)
        for pod in pods:
            alike[_likeness(pod)].append(pod)
        if (key := tuple((likeness, len(group)) for likeness, group in alike.items())) not in self._known:
            sizes = {group[0].uid: len(group) for group in alike.values()}
            spec, members = self._picture.spec_of([group[0] for group in alike.values()])
            copies = (sum(sizes[row.uid] for row in rows) for rows in members)
            shapes = tuple(shape._replace(copies=count) for shape, count in zip(spec.pods, copies, strict=True))
            self._known[key] = spec._replace(pods=shapes, namespace="", gated=settings.GATE)
        return self._known[key]


def _likeness(pod: Workload) -> object:
    """Pods of one template share these objects."""
    return id(pod.requests), id(pod.node_terms), id(pod.tolerations)
