"""Drives the ledger's services in process, playing the scheduler and the watcher by hand."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

from quotas.access.rules import Viewer
from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.grants import services as requests
from quotas.ledger import admission, inventory, pods, state, upkeep
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace, Node
from quotas.ledger.models.workloads import Ledger, Workload
from quotas.ledger.state import current_policy
from quotas.planner.amounts import to_amount, to_gpus
from quotas.planner.demand import Pod
from quotas.policy import store as policy_store
from quotas.policy.editing import services as policy
from quotas.policy.spec import parse_policy

GPU = "nvidia.com/gpu"
PRODUCT = "nvidia.com/gpu.product"


def team(name, parent=None, namespaces=None, **limits):
    """A team that owns the namespace of its name, with a limit for each keyword."""
    quotas = [{"model": model, "limit": limit} for model, limit in limits.items()]
    return {
        "name": name,
        "parent": parent,
        "namespaces": [name] if namespaces is None else namespaces,
        "quotas": quotas,
    }


class World:
    def __init__(self, clock):
        self.clock = clock
        self._serial = count()

    def start(self, *teams, nodes=("a100-1", "t4-1"), **sections):
        """A listed cluster with this policy. A node's model is the part of its name before the dash."""
        self.apply(teams=list(teams), **sections)
        self.add_nodes(*nodes)
        self.list_pods()

    def apply(self, prune=False, **sections):
        outcome = policy.apply_document(parse_policy(sections), actor=Actor("test", Via.COMMAND), prune=prune)
        assert policy_store.load() == current_policy()  # other processes must read what this one keeps
        return outcome

    def grant(self, team, model, gpus, term=timedelta(days=1), **options):
        admin = Viewer("admin", Via.COMMAND, is_admin=True)
        terms = requests.Terms(model, to_amount(gpus), None, self.clock.now + term)
        return requests.approve(admin, requests.ask(admin, team, terms, "for a test").id, **options)

    def add_nodes(self, *names, gpus=8, labels=None, ready=True, allocatable=None, cpu=0):
        facts = {"cpu": cpu, "allocatable": {GPU: gpus} if allocatable is None else allocatable, "ready": ready}
        rows = [Node(name=name, labels={PRODUCT: name.split("-")[0], **(labels or {})}, **facts) for name in names]
        with lock_ledger() as txn:
            inventory.record(txn, Node, rows)

    def set_node(self, name, labels, allocatable=None):
        """With just these labels."""
        row = Node(name=name, labels=labels, allocatable={GPU: 8} if allocatable is None else allocatable)
        with lock_ledger() as txn:
            inventory.record(txn, Node, [row])

    def remove_namespace(self, name):
        with lock_ledger() as txn:
            inventory.record(txn, Namespace, [], [name])

    def remove_node(self, name):
        with lock_ledger() as txn:
            inventory.record(txn, Node, [], [name])

    def add_namespace(self, name, **labels):
        with lock_ledger() as txn:
            inventory.record(txn, Namespace, [Namespace(name=name, labels=labels)])

    def list_pods(self, *present, started_at=None):
        with lock_ledger() as txn:
            pods.record(txn, present)
            pods.end_missing(txn, pods.missing_from_list({pod.uid for pod in present}, started_at or txn.now))
            pods.finish_list(txn, txn.snapshot.policy_index.own_resources)

    def pod(self, namespace, gpus=1, **facts):
        serial = next(self._serial)
        known = {"uid": f"uid-{serial}", "name": f"pod-{serial}", "requests": {GPU: gpus}, "created_at": self.clock.now}
        return Pod(namespace=namespace, **known | facts)

    def filter(self, pod, nodes=None):
        return admission.filter_nodes(pod, sorted(state.current_snapshot().nodes) if nodes is None else nodes)

    def refused(self, namespace, gpus=1, nodes=None, **facts):
        pod = self.pod(namespace, gpus, **facts)
        assert self.filter(pod, nodes).refusal
        return pod

    def running(self, namespace, gpus=1, node="a100-1", **facts):
        pod = self.pod(namespace, gpus, **facts)
        assert self.filter(pod, [node]).passed == [node]
        return self.see(pod, node=node, bound_at=self.clock.now)

    def see(self, pod, **changes):
        pod = replace(pod, **changes)
        with lock_ledger() as txn:
            pods.record(txn, [pod])
        return pod

    def end(self, pod):
        return self.see(pod, over=True)

    def wake(self):
        """The UIDs that the watcher would patch now."""
        turns = upkeep.turns_to_announce(1000)
        with lock_ledger() as txn:
            upkeep.mark_woken(txn, turns)
        return [turn.pod.uid for turn in turns]

    def tend(self, after=0, quiet_for=3600):
        self.clock.advance(after)
        with lock_ledger() as txn:
            upkeep.lapse_reservations(txn, timedelta(seconds=quiet_for))
            upkeep.end_pods_of_lost_nodes(txn)
            txn.replan = True
            inventory.end_grace(txn)

    def watch(self):
        """From now on a watcher leads."""
        Ledger.objects.update(watcher="watcher", lease_until=self.clock.now + timedelta(days=1000))

    def taint(self, name, *taints):
        row = Node.objects.get(name=name)
        row.taints = list(taints)
        with lock_ledger() as txn:
            inventory.record(txn, Node, [row])

    def old_holds(self):
        return upkeep.old_holds(self.clock.now, 1000)

    def settle(self, hold, fresh):
        with lock_ledger() as txn:
            upkeep.settle_hold(txn, hold, fresh)

    def used(self, team):
        usage = state.read_usage([team]).used
        return {model: to_gpus(amount) for (_, model), amount in usage.items() if amount}

    def row(self, pod):
        return Workload.objects.get(uid=pod.uid)
