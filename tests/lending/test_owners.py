"""`protectedOwnerKinds` covers a pod if it names any of its owners. Until they are read, it may be covered."""

from types import SimpleNamespace

import pytest

from quotas.kube.client import ClusterError
from quotas.kube.owners import Owners
from quotas.ledger import owners, webhooks
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.workloads import Workload
from quotas.planner.demand import Owner
from tests.lending.playing import ON, ONE, evicted, team, uids, unplaced

NOTEBOOKS = ON | {"protectedOwnerKinds": ["Notebook", "Pod"]}
UNREAD = "gpuquota: has not read the pod's owners yet, to see if it may borrow"


def of(name):
    return {"owner_kind": "StatefulSet", "owner_name": name, "controller": Owner("apps/v1", "StatefulSet", name, name)}


def read(**kinds_above):
    with lock_ledger() as txn:
        owners.record(txn, [(unread, kinds_above[unread.controller.name]) for unread in owners.unread()])


def test_a_pod_borrows_only_once_its_owners_are_known_not_to_protect_it(world):
    world.start(team("guest"), nodes=ONE, settings=NOTEBOOKS)
    notebook, worker = world.pod("guest", **of("notebook")), world.pod("guest", **of("worker"))
    assert [world.filter(pod).refusal.text for pod in (notebook, worker)] == [UNREAD, UNREAD]
    read(notebook=["Notebook"], worker=["Pod", "StatefulSet", "LeaderWorkerSet"])
    assert set(world.wake()) == uids(notebook, worker)
    assert "protected from eviction, so it cannot borrow" in world.filter(notebook).refusal.text
    assert world.filter(worker).passed == ONE
    assert world.filter(world.pod("guest", **of("worker"))).passed == ONE  # as its sibling
    assert owners.unread() == []


def test_nobody_is_evicted_before_the_owners_are_read_and_then_only_the_unprotected(world):
    world.start(team("owner", 4), team("guest"), nodes=ONE)
    worker, _ = (world.running("guest", 4, **of(name)) for name in ("worker", "notebook"))
    world.apply(settings=NOTEBOOKS)
    unplaced(world, "owner", 4)
    assert evicted(world) == set()
    read(notebook=["Notebook"], worker=[])
    assert evicted(world) == uids(worker)


def test_a_row_of_the_earlier_release_gets_its_owners_read(world):
    world.start(team("guest"), nodes=ONE, settings=NOTEBOOKS)
    pod = world.running("guest", **of("notebook") | {"controller": None})
    world.see(pod, **of("notebook"))
    read(notebook=["Notebook"])
    assert Workload.objects.get().protected


def server(answer):
    resources = {"resources": [{"name": "statefulsets", "kind": "StatefulSet", "namespaced": True}]}
    return Owners(SimpleNamespace(get=lambda path: resources, get_metadata=answer))


@pytest.mark.parametrize(("status", "passes"), [(403, False), (404, False), (500, True), (0, True)])
def test_only_a_failure_that_may_pass_leaves_the_chain_unread(status, passes):
    def fail(path):
        raise ClusterError(status, "no")

    unread = owners.Unread("guest", of("a")["controller"])
    if passes:
        with pytest.raises(ClusterError):
            server(fail).kinds_above(unread)
    else:
        assert server(fail).kinds_above(unread) == ([owners.FORBIDDEN] if status == 403 else [])


def test_a_chain_that_could_not_be_read_is_read_again(world):
    world.start(team("guest"), nodes=ONE, settings=NOTEBOOKS)
    pod = world.see(world.pod("guest", node=ONE[0], **of("notebook")))
    read(notebook=[owners.FORBIDDEN])
    assert not world.row(pod).protected
    with lock_ledger() as txn:
        owners.record(txn, [(unread, ["Notebook"]) for unread in owners.cut_short()])
    assert (world.row(pod).protected, owners.cut_short()) == (True, [])


def test_a_name_stays_a_name_and_a_circle_ends():
    paths, owner = [], Owner("apps/v1", "StatefulSet", "../a?b", "uid")

    def answer(path):
        paths.append(path)
        reference = dict(zip(("apiVersion", "kind", "name", "uid"), owner, strict=True))
        return {"metadata": {"uid": "uid", "ownerReferences": [reference]}}

    assert set(server(answer).kinds_above(owners.Unread("guest", owner))) == {"StatefulSet"}
    assert set(paths) == {"/apis/apps/v1/namespaces/guest/statefulsets/..%2Fa%3Fb"}


def test_a_pod_that_names_its_node_is_judged_by_the_owners_of_its_first_attempt(world):
    world.start(team("guest"), nodes=ONE, settings=NOTEBOOKS)

    def attempt():
        return webhooks.check_creation(world.pod("guest", node=ONE[0], **of("worker")), dry_run=False)

    assert attempt().text == UNREAD
    read(worker=[])
    assert (world.wake(), attempt()) == ([], None)
