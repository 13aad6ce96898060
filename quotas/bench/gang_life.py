"""A gang's whole life, played through the ledger's services one member at a time, with no cluster behind it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.ledger import admission, gangs, gate, inventory, pods, state, upkeep, webhooks
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace, Node
from quotas.ledger.models.workloads import State, Workload
from quotas.planner.demand import Pod
from quotas.policy.editing import services as policy
from quotas.policy.spec import parse_policy
from quotas.sandbox import manifests
from quotas.sandbox.errors import SandboxError

TEAM = "training"
NODES = [f"node-{number}" for number in range(128)]
GPUS_PER_NODE = 8
LARGEST = len(NODES) * GPUS_PER_NODE
CALLS_PER_ROUND = 50  # as in the watcher
SMALL_GANGS = 3  # on either side of the large one


class Route(NamedTuple):
    gated: bool
    states_size: bool  # otherwise the watcher reads it from an object, such as a PodGroup

    def __str__(self) -> str:
        return f"{'gate' if self.gated else 'filter'}, size {'in a label' if self.states_size else 'from an object'}"


ROUTES = [Route(gated, states_size) for gated in (False, True) for states_size in (True, False)]


def prepare() -> None:
    nodes = [
        Node(name=name, labels={manifests.PRODUCT_LABEL: "a100"}, allocatable={manifests.GPU: GPUS_PER_NODE})
        for name in NODES
    ]
    with lock_ledger() as txn:
        inventory.record(txn, Node, nodes)
        inventory.record(txn, Namespace, [Namespace(name=TEAM)])
        pods.finish_list(txn, txn.snapshot.policy_index.own_resources)


def cpu_per_member(route: Route, small: int, large: int) -> list[dict[str, float]]:
    """Seconds by stage, for each size. Small gangs go before and after the large one, as a machine's speed drifts."""
    prepare()
    sizes = [small] * SMALL_GANGS + [large] + [small] * SMALL_GANGS
    seconds: dict[int, dict[str, float]] = {small: defaultdict(float), large: defaultdict(float)}
    for _, play in GangLife("warm-up", small, route).stages():
        play()
    for number, size in enumerate(sizes):
        for stage, play in GangLife(f"gang-{number}", size, route).stages():
            start = time.process_time()
            play()
            seconds[size][stage] += (time.process_time() - start) / size / sizes.count(size)
    return list(seconds.values())


class GangLife:
    """The gang is created while its team has too little quota, waits, starts, binds and ends."""

    def __init__(self, name: str, size: int, route: Route) -> None:
        self._size, self._route = size, route
        facts = {"gang": f"Gang/{name}", "gang_size": size} if route.states_size else {"gang": f"PodGroup/{name}"}
        self._members = [
            Pod(f"{name}-{number}", TEAM, f"{name}-{number}", {manifests.GPU: 1}, gated=route.gated, **facts)
            for number in range(size)
        ]

    def stages(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Call each in turn. What happens between them is not the gang's cost."""
        _set_limit(self._size - 1)
        yield "create", self._create
        yield "wait", self._wait
        self._expect(State.WAITING)
        yield "start", self._start
        self._expect(State.HELD)
        yield "bind", self._bind
        self._expect(State.RUNNING)
        yield "end", self._end
        self._expect(State.ENDED)

    def _create(self) -> None:
        for pod in self._members:
            webhooks.changes_for(pod, has_claims=False)
            webhooks.check_creation(pod, dry_run=False)
            _see(pod)
            self._tend()

    def _wait(self) -> None:
        """The scheduler tries each member twice, and reports on it. At the gate, another controller updates it."""
        for pod in self._members:
            if not self._route.gated:
                admission.filter_nodes(pod, NODES)
                refusal = admission.filter_nodes(pod, NODES).refusal
                pod = replace(pod, unschedulable=True, message=refusal.text if refusal else "")
            _see(pod)
            self._tend()

    def _start(self) -> None:
        _set_limit(self._size)
        self._tend()
        for pod in self._members:
            _see(replace(pod, gated=False))
            admission.filter_nodes(pod, NODES)
            self._tend()

    def _bind(self) -> None:
        for number, pod in enumerate(self._members):
            node = NODES[number // GPUS_PER_NODE]
            webhooks.check_binding(pod.namespace, pod.name, pod.uid, node, dry_run=False)
            _see(replace(pod, gated=False, node=node))
            self._tend()

    def _end(self) -> None:
        for number, pod in enumerate(self._members):
            _see(replace(pod, gated=False, node=NODES[number // GPUS_PER_NODE], over=True))
            self._tend()

    def _tend(self) -> None:
        """The watcher's chores, until none is left. Every call to the API server succeeds."""
        if unready := gangs.unready(also_incomplete=False):
            with lock_ledger() as txn:
                gangs.record_sizes(txn, {(gang.namespace, gang.name): self._size for gang in unready})
        while upkeep.anyone_to_tend():
            if gate.has_work():
                with lock_ledger() as txn:
                    gate.take_turns(txn, CALLS_PER_ROUND)
            passes, notices = gate.passes(state.current_snapshot(), CALLS_PER_ROUND), gate.notices(CALLS_PER_ROUND)
            turns = upkeep.turns_to_announce(CALLS_PER_ROUND)
            if not (passes or notices or turns):
                return
            with lock_ledger() as txn:
                gate.mark_lifted(txn, (given.pod.uid for given in passes))
                gate.mark_announced(txn, notices)
                upkeep.mark_woken(txn, turns)

    def _expect(self, stage: State) -> None:
        found = Workload.objects.filter(namespace=TEAM, gang=self._members[0].gang, state=stage).count()
        if found != self._size:
            raise SandboxError(f"{found} of the gang's {self._size} members are {stage}, and all should be")


def _see(pod: Pod) -> None:
    with lock_ledger() as txn:
        pods.record(txn, [pod])


def _set_limit(limit: int) -> None:
    team = {"name": TEAM, "namespaces": [TEAM], "quotas": [{"model": "any", "limit": limit}]}
    policy.apply_document(parse_policy({"teams": [team]}), actor=Actor("benchmark", Via.COMMAND))
