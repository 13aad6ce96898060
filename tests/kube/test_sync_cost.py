"""A change costs the same with few teams and with many, and leaves the cluster as a whole pass would.

The API server is a stand-in, since a thousand calls would be slow. `tests/cluster/test_sync.py` has the real one.
"""

from contextlib import nullcontext

import pytest
import yaml

from quotas.bench.namespaces import TEAM_LABEL, team
from quotas.common import yaml_text
from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats import published
from quotas.kube.sync import sync_cluster
from quotas.ledger import inventory, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace
from quotas.ledger.models.sync import SyncState, SyncTarget
from quotas.policy import document as policy_document
from quotas.sandbox import manifests
from tests.counting import calls_in

FEW, MANY = 6, 150
SLACK = 1.1
TAINT = {"key": "example.com/pool", "value": "t4", "effect": "NoSchedule"}


class Server:
    def __init__(self):
        self.objects, self.calls, self.is_down = {}, 0, False

    def find(self, path):
        self._note_call()
        return self.objects.get(path)

    def items(self, path, labelSelector):
        self._note_call()
        return [item for path, item in self.objects.items() if "/configmaps/" in path]

    def create(self, path, body):
        self._note_call()
        facts = {"namespace": path.split("/")[4], "uid": path, "resourceVersion": "1"}
        self.objects[f"{path}/{body['metadata']['name']}"] = body | {"metadata": body["metadata"] | facts}

    def patch(self, path, body):
        self._note_call()
        for key, part in body.items():
            self.objects[path][key] = self.objects[path].get(key, {}) | part
        return self.objects[path]

    def delete(self, path, options):
        self._note_call()
        del self.objects[path]

    def team_in(self, namespace):
        found = self.objects.get(f"/api/v1/namespaces/{namespace}/configmaps/gpu-quota")
        return found and yaml.safe_load(found["data"]["quota.yaml"])["team"]

    def _note_call(self):
        self.calls += 1
        if self.is_down:
            raise ClusterError(0, "connection refused")


@pytest.fixture
def server(world, settings, monkeypatch):
    server = Server()
    monkeypatch.setattr(Cluster, "connect", lambda kubeconfig: nullcontext(server))
    settings.SCHEDULER_CONFIGMAP, settings.EXTENDER_URL = "scheduler", "http://gpuquota.invalid/scheduler"
    world.start(pools=[{"name": "t4", "nodeSelector": {"pool": "t4"}, "taints": [TAINT]}])
    world.add_namespace(settings.NAMESPACE)
    return server


def grow(world, count):
    """The teams own their namespaces by name, by pattern and by selector in turn."""
    world.apply(teams=[team(number, ["main", FEW, MANY]) for number in range(count)])
    rows = [Namespace(name=f"team-{number}-main", labels={TEAM_LABEL: f"team-{number}"}) for number in range(count)]
    with lock_ledger() as txn:
        inventory.record(txn, Namespace, rows)
    sync()


def sync():
    sync_cluster(even_if_unchanged=False)


def label(world, namespace, number):
    world.add_namespace(namespace, **{TEAM_LABEL: f"team-{number}"})


def new_by_name(world, server, count):
    label(world, f"team-0-{count}", 0)


def new_by_pattern(world, server, count):
    label(world, f"team-1-{count}", 1)


def new_by_selector(world, server, count):
    label(world, f"team-2-{count}", 2)


def relabelled(world, server, count):
    label(world, "team-2-main", 5)


def claimed_twice(world, server, count):
    label(world, "team-1-main", 5)


def deleted(world, server, count):
    with lock_ledger() as txn:
        inventory.record(txn, Namespace, [], ["team-3-main"])


def new_node(world, server, count):
    name = f"t4-{count}"
    server.objects[f"/api/v1/nodes/{name}"] = node = manifests.node(name, 8, "t4", labels={"pool": "t4"})
    node["metadata"] |= {"uid": name, "resourceVersion": "1"}
    world.add_nodes(name, labels={"pool": "t4"}, allocatable={f"nvidia.com/mig-1g.{count}gb": 7})


CHANGES = [new_by_name, new_by_pattern, new_by_selector, relabelled, claimed_twice, deleted, new_node]


@pytest.mark.parametrize("change", CHANGES)
def test_the_pass_after_a_change_costs_the_same_with_many_teams(world, server, change):
    costs = []
    for count in (FEW, MANY):
        grow(world, count)
        change(world, server, count)
        costs.append(calls_in(sync))
    assert costs[1] <= costs[0] * SLACK


@pytest.mark.parametrize("change", CHANGES)
def test_the_pass_after_a_change_leaves_nothing_for_the_periodic_one(world, server, change):
    def everything():
        return repr(server.objects), list(SyncTarget.objects.order_by("id").values())

    grow(world, FEW)
    before = everything()
    change(world, server, FEW)
    sync()
    after = everything()
    sync_cluster(even_if_unchanged=True)
    assert before != after == everything()


def test_a_relabelled_namespace_reads_its_new_teams_quota(world, server):
    grow(world, FEW)
    relabelled(world, server, FEW)
    sync()
    assert server.team_in("team-2-main") == "team-5"


def test_a_pass_that_follows_a_failure_or_another_workers_pass_looks_at_everything(world, server):
    grow(world, FEW)
    server.is_down = True
    new_by_name(world, server, FEW)
    sync()
    assert SyncState.objects.get().error == "connection refused"
    server.is_down = False
    for change in (new_by_pattern, new_by_selector):
        server.delete("/api/v1/namespaces/team-4-main/configmaps/gpu-quota", {})
        change(world, server, FEW)
        sync()
        assert (server.team_in("team-4-main"), server.team_in(f"team-0-{FEW}")) == ("team-4", "team-0")
        SyncState.objects.update(stamp="of another worker")


def test_one_teams_change_writes_only_that_team_as_yaml(world, server, monkeypatch):
    grow(world, MANY)
    written, write = [], yaml_text.write
    monkeypatch.setattr(yaml_text, "write", lambda value: written.append(write(value)) or written[-1])
    world.apply(teams=[{"name": "team-7", "quotas": [{"model": "any", "limit": 123.25}]}])
    sync()
    assert "".join(written).count("team-7\n") == 2  # in the policy, and in its own ConfigMap
    assert "team-8" not in "".join(written)


def test_the_policy_reads_the_same_as_when_it_is_written_whole(world, settings):
    wordy = {"costCenter": "Ünïcode: 'quoted', " + "long words " * 8 + "0471"}
    world.start(
        *(team(number, ["main"]) | wordy for number in range(3)), pools=[{"name": "no", "nodeSelector": {"a": "b"}}]
    )
    snapshot = state.current_snapshot()
    ((_, data),) = published.desired_objects(snapshot, []).items()
    assert data == {"policy.yaml": policy_document.write(snapshot.policy_index.policy)}


def test_a_pods_life_costs_the_same_in_a_tree_of_many_teams(world):
    def life(running):
        waiting = world.refused("child-0")
        world.end(running)
        assert world.wake() == [waiting.uid]
        world.end(waiting)

    costs = []
    world.start({"name": "root", "quotas": [{"model": "any", "limit": 1}]})
    for count in (FEW, MANY):
        names = [f"child-{number}" for number in range(count)]
        quotas = [{"model": "any", "limit": 1}]
        world.apply(teams=[{"name": name, "parent": "root", "namespaces": [name], "quotas": quotas} for name in names])
        world.list_pods(*(world.pod(name, node="a100-1") for name in names))
        world.clock.advance(1)
        world.list_pods()
        life(world.running("child-1"))  # it fills this policy's caches
        costs.append(calls_in(life, world.running("child-1")))
    assert costs[1] <= costs[0] * SLACK
