"""The watcher's part in reclaim, played by hand."""

from datetime import timedelta

from quotas.ledger import gangs
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.reclaim import Reclaim
from quotas.ledger.planning import decisions
from quotas.ledger.reclaim import beginning, stages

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


def _step(calls):
    """No disruption budget is in the way."""
    with lock_ledger() as txn:
        stages.advance(txn, calls)
    if asked := {vetting.reclaim: () for vetting in calls.vet}:
        calls.vet.clear()
        with lock_ledger() as txn:
            stages.note_vettings(txn, calls, asked)
            stages.advance(txn, calls)


def search():
    """Plans, and gives the victims their notice."""
    with lock_ledger() as txn:
        txn.replan = True
        decisions.record_what_would_be_evicted(txn)
    unvetted = dict.fromkeys(Reclaim.objects.filter(ended_at=None, vetted_at=None).values_list("id", flat=True), ())
    with lock_ledger() as txn:
        stages.note_vettings(txn, calls := stages.Calls(), unvetted)
    return calls


def advance(world, after=1, error=""):
    """The UIDs that are evicted now. `error` is for all, or by UID."""
    world.clock.advance(after)
    _step(calls := stages.Calls())
    with lock_ledger() as txn:
        uids = [told.pod.uid for told in calls.evict]
        stages.note_evictions(txn, {uid: error if isinstance(error, str) else error.get(uid, "") for uid in uids})
    return {told.pod.uid for told in calls.evict}


def evicted(world):
    search()
    return advance(world)


def review(world, after=0):
    world.clock.advance(after)
    with lock_ledger() as txn:
        for gang in gangs.review(txn):
            beginning.evict_partly_bound(txn, gang)
        txn.replan = True


def uids(*pods):
    return {pod.uid for pod in pods}
