"""The watcher's side, against a stand-in for the API server."""

from concurrent.futures import Executor, Future, ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest

from quotas.kube import lending
from quotas.kube.client import ClusterError
from quotas.kube.gangs import read_size
from quotas.ledger import state
from quotas.ledger.gangs import Unready
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.reclaim import Eviction
from quotas.ledger.models.workloads import Workload
from quotas.sandbox import manifests
from tests.lending.playing import ON, ONE, fill, team, uids, unplaced


class Server:
    """It has the ledger's pods, each with its node's name as a label."""

    def __init__(self):
        self.budgets, self.asked_for = [], []

    def find(self, path):
        self.asked_for.append(path.rpartition("/")[2])
        return self._pod(Workload.objects.get(name=self.asked_for[-1]))

    def pages(self, path, **query):
        rows = Workload.objects.filter(node=query["fieldSelector"].partition("=")[2], state="running")
        yield SimpleNamespace(items=[msgspec.json.encode(self._pod(row)) for row in rows])

    def items(self, path):
        return self.budgets

    def create(self, path, body):
        pass

    def _pod(self, row):
        pod = manifests.pod(row.name, row.namespace, *row.requests.values(), labels={"on": row.node})
        pod["metadata"]["uid"] = row.uid
        return pod


class AtOnce(Executor):
    """Another thread would not see the test's transaction."""

    def submit(self, call, *arguments):
        future = Future()
        future.set_result(call(*arguments))
        return future


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def search(server, monkeypatch):
    """One go of the same watcher."""
    monkeypatch.setattr(lending, "SEARCH_SHARE", float("inf"))
    with ThreadPoolExecutor(1) as calls:
        yield lending.Lending(server, lock_ledger, calls, AtOnce()).reclaim


def test_a_disruption_budget_is_not_spent_twice_during_the_notice(world, server, search):
    nodes = ["a100-1", "a100-2", "a100-3"]
    world.start(team("owner", 16), team("guest"), nodes=nodes, settings=ON | {"noticeSeconds": 60})
    oldest, _, youngest = (fill(world, "guest", 8, node=node)[0] for node in nodes)
    selector = {"matchExpressions": [{"key": "on", "operator": "In", "values": nodes[1:]}]}
    server.budgets = [{"metadata": {"uid": "b"}, "spec": {"selector": selector}, "status": {"disruptionsAllowed": 1}}]
    for _ in range(2):
        unplaced(world, "owner", 8)
        search()
    assert set(Eviction.objects.values_list("uid", flat=True)) == uids(youngest, oldest)


def test_hopeless_preemptors_cost_no_call_and_do_not_keep_the_watcher_busy(world, server, search, monkeypatch):
    monkeypatch.setattr(lending, "SEARCH_SECONDS", -1)  # so that a go is one preemptor
    world.start(team("owner", 2), team("guest"), nodes=ONE, settings=ON)
    fill(world, "guest", 8)
    *_, last = (unplaced(world, "owner", gpus) for gpus in (3, 3, 2))
    search()
    search()
    assert server.asked_for == []
    search()
    assert (server.asked_for, Eviction.objects.count()) == ([last.name], 1)


@pytest.mark.parametrize(
    ("status", "waited", "is_sized", "size"),
    [(403, 0, False, 1), (500, 29, False, None), (500, 31, False, 1), (500, 31, True, None)],
)
def test_a_gang_that_cannot_be_read_does_not_stop_the_watcher(world, status, waited, is_sized, size):
    def get(path, **query):
        raise ClusterError(status, "conversion webhook failed")

    gang = Unready("vision", "RayCluster/ray", 1, timedelta(seconds=waited), is_sized)
    assert read_size(SimpleNamespace(get=get), state.current_snapshot().policy_index, gang) == size
