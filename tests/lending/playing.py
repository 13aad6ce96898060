"""The watcher's part in reclaim, played by hand."""

from datetime import timedelta

from quotas.ledger import gangs, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.reclaim import preemptors, reserved_nodes, stages

ON = {"reclaim": True}
ONE = ["a100-1"]


def team(name, guaranteed=None, limit=None, parent=None, model="any", **keys):
    quotas = [{"model": model, "guaranteed": guaranteed, "limit": limit}]
    return {"name": name, "parent": parent, "namespaces": [name], "quotas": quotas, **keys}


def fill(world, namespace, *sizes, node="a100-1", **facts):
    pods = []
    for gpus in sizes:
        pods.append(world.running(namespace, gpus, node, **facts))
        world.clock.advance(1)
    return pods


def stopping(world, pod, seconds=30):
    return world.see(pod, deadline=world.clock.now + timedelta(seconds=seconds))


def unplaced(world, namespace, gpus=1, **facts):
    """A pod for which the scheduler found no node, so that it never asked the filter."""
    return world.see(world.pod(namespace, gpus, message="0/1 nodes are available", unschedulable=True, **facts))


def search():
    ledger = state.read_ledger()
    snapshot, calls = state.snapshot_at(ledger), stages.Calls()
    for preemptor in preemptors.waiting(ledger, snapshot):
        reclaim_input = preemptors.ReclaimInput(
            state.read_ledger(), snapshot, observing=snapshot.policy_index.observes(preemptor.team)
        )
        needs = reclaim_input.needs_of(preemptor, {pod.uid: [] for pod in preemptor.pods})
        if plan := reclaim_input.scene.plan(preemptor.team, needs):
            with lock_ledger() as txn:
                stages.begin(txn, preemptor, plan, reclaim_input.leaving, calls)
    return calls


def advance(world, after=1, error=""):
    """The UIDs that are evicted now."""
    world.clock.advance(after)
    calls = stages.Calls()
    with lock_ledger() as txn:
        stages.advance(txn, calls)
        stages.note_evictions(txn, {told.pod.uid: error for told in calls.evict})
    return {told.pod.uid for told in calls.evict}


def evicted(world):
    search()
    return advance(world)


def review(world, after=0):
    world.clock.advance(after)
    with lock_ledger() as txn:
        for gang in gangs.give_up_unplaced(txn):
            stages.evict_partly_bound(txn, gang, stages.Calls())
        reserved_nodes.keep_for_starved(txn, afresh=False)


def uids(*pods):
    return {pod.uid for pod in pods}
