"""The watcher's whole transaction for an ended pod, on the made-up cluster, with no API server behind it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from django.db.models import Q

from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.bench.planning.mix import NODE_GPUS, MadeJob, Mix, Sample
from quotas.ledger import inventory, pods, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace, Node
from quotas.ledger.models.reclaim import Reclaim
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.reclaim import stages
from quotas.planner.demand import Pod
from quotas.planner.turns import DUE, Purpose
from quotas.policy.editing import services as policy
from quotas.sandbox import manifests
from quotas.sandbox.errors import SandboxError

BATCH = 500  # pods in one transaction, while the ledger is filled
MOST_ROUNDS = 200


def samples(size: int) -> Iterator[Sample]:
    """Between two of them pods bind, victims go and the queue is topped up, none of which is timed."""
    mix = Mix(size)
    world = _World(mix)
    for made in mix.endings():
        world.come_to_rest()
        world.add(mix.newcomer() for _ in range(size - len(world.waiting)))
        world.come_to_rest()
        if pod := world.pods.pop(f"{made.name}-0", None):
            has_reserved_room = Workload.objects.filter(reserved_for=Purpose.KEPT).exclude(planned_node="").exists()
            reclaims, ended = Reclaim.objects.count(), replace(pod, over=True, succeeded=True)
            started = time.process_time()
            _see([ended])
            seconds = time.process_time() - started
            starts = {world.job_of[uid] for uid in _due()}
            yield Sample(seconds, has_reserved_room, len(starts), Reclaim.objects.count() - reclaims)


class _World:
    """It plays the scheduler and the API server. On a full cluster the scheduler has found no node for any pod."""

    def __init__(self, mix: Mix) -> None:
        self.pods: dict[str, Pod] = {}
        self.job_of: dict[str, str] = {}
        self.waiting: set[str] = set()
        rules = mix.policy()
        policy.apply_document(rules, actor=Actor("benchmark", Via.COMMAND))
        with lock_ledger() as txn:
            inventory.record(txn, Node, [Node(name=name, allocatable={manifests.GPU: NODE_GPUS}) for name in mix.nodes])
            inventory.record(txn, Namespace, [Namespace(name=team.name) for team in rules.teams])
        self.add([*mix.running, *mix.waiting])
        with lock_ledger() as txn:
            pods.finish_list(txn, txn.snapshot.policy_index.own_resources)

    def add(self, jobs: Iterable[MadeJob]) -> None:
        now, new = state.now(), []
        for job in jobs:
            since = now - timedelta(seconds=job.age)
            for number in range(job.pods):
                name = f"{job.name}-{number}"
                pod = Pod(name, job.team, name, {manifests.GPU: job.gpus}, created_at=since)
                if job.pods > 1:
                    pod = replace(pod, gang=f"Gang/{job.name}", gang_size=job.pods)
                if job.nodes:
                    pod = replace(pod, node=job.nodes[number], bound_at=since)
                else:
                    pod = replace(pod, unschedulable=True, message=f"Insufficient {manifests.GPU}")
                    self.waiting.add(job.name)
                self.pods[name], self.job_of[name] = pod, job.name
                new.append(pod)
        for first in range(0, len(new), BATCH):
            _see(new[first : first + BATCH])

    def come_to_rest(self) -> None:
        for _ in range(MOST_ROUNDS):
            if not self._bind() and not self._evict():
                return
        raise SandboxError(f"the ledger still starts or evicts pods after {MOST_ROUNDS} rounds")

    def _bind(self) -> bool:
        due = _due()
        for uid, node in due.items():
            self.pods[uid] = replace(self.pods[uid], node=node, unschedulable=False, message="")
            self.waiting.discard(self.job_of[uid])
        if due:
            _see([self.pods[uid] for uid in due])
        return bool(due)

    def _evict(self) -> bool:
        if not stages.has_open():
            return False
        first, calls = stages.Calls(), stages.Calls()
        with lock_ledger() as txn:
            stages.advance(txn, first)
        with lock_ledger() as txn:
            stages.note_vettings(txn, calls, {asked.reclaim: () for asked in first.vet})
            stages.advance(txn, calls)
        if uids := [told.pod.uid for told in (*first.evict, *calls.evict)]:
            with lock_ledger() as txn:
                stages.note_evictions(txn, dict.fromkeys(uids, ""))
            _see([replace(self.pods.pop(uid), over=True) for uid in uids])
        return bool(uids or calls.vet or _due())


def _due() -> dict[str, str]:
    """The pods whose room stands ready, each with its node."""
    ready = Workload.objects.filter(Q(reserved_for__in=DUE) | Q(ready_at__isnull=False), state=State.WAITING)
    return dict(ready.exclude(planned_node="").values_list("uid", "planned_node"))


def _see(seen: list[Pod]) -> None:
    with lock_ledger() as txn:
        pods.record(txn, seen)
