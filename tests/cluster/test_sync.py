"""Sync against a real API server. Passes run in this process, except where Celery or a command is the point."""

import base64
import json
import re
import subprocess
from itertools import count
from pathlib import Path

import msgspec
import pytest
import yaml

from quotas.kube.client import Cluster
from quotas.kube.configmaps import OUR_LABEL, OURS
from quotas.kube.feeds import NAMESPACES, NODES
from quotas.kube.formats.objects import OWNED_TAINTS, WOKEN
from quotas.kube.sync import sync_cluster
from quotas.kube.uninstall import uninstall
from quotas.ledger import inventory
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace, Node
from quotas.ledger.models.sync import SyncState, SyncTarget
from quotas.sandbox import manifests, stores
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, free_port
from tests.cluster.harness import eventually
from tests.world import team

TAINT = {"key": "gpuquota.io/pool", "value": "live", "effect": "NoSchedule"}
SPELT = "gpuquota.io/pool=live:NoSchedule"
THEIRS = {"key": "example.com/repair", "effect": "NoSchedule"}
POOL = {"name": "live", "nodeSelector": {"pool": "live"}, "taints": [TAINT]}
EXTENDER = "http://gpuquota.invalid:3456/scheduler"

_site_numbers = count(1)


class Site:
    """A team's namespace and a pool's node. Namespaces outlive a test, so each test has its own names."""

    def __init__(self, plane):
        self.plane, self.cluster = plane, plane.cluster
        self.name = f"site{next(_site_numbers)}"
        self.home = f"{self.name}-portal"
        self.policy_path = f"/api/v1/namespaces/{self.home}/configmaps/gpuquota-policy"
        self.quota_path = f"/api/v1/namespaces/{self.name}/configmaps/gpu-quota"
        self.node_path = f"/api/v1/nodes/{self.name}"
        node = manifests.node(self.name, 8, "a100", labels={"pool": "live"}, taints=[THEIRS])
        plane.add(manifests.namespace(self.name), node)

    def policy(self, limit=4):
        return {"teams": [team(self.name, a100=limit)], "pools": [POOL]}

    def document(self, path):
        found = self.cluster.find(path)
        return found and yaml.safe_load(*found["data"].values())

    def limit(self):
        found = self.document(self.quota_path)
        return found and found["quotas"][0]["limit"]

    def taints(self):
        node = self.cluster.get(self.node_path)
        return node["spec"].get("taints", []), node["metadata"].get("annotations", {}).get(OWNED_TAINTS)

    def set_taints(self, *taints):
        self.cluster.patch(self.node_path, {"spec": {"taints": taints}})

    def add_configmap(self, name, namespace, labels=None):
        body = {"metadata": {"name": name, "labels": labels}, "data": {"theirs": "precious"}}
        return self.cluster.create(f"/api/v1/namespaces/{namespace}/configmaps", body)

    def written(self):
        """The ConfigMaps and Secrets, anywhere, that carry our label."""
        return [
            item["metadata"]["name"]
            for kind in ("configmaps", "secrets")
            for item in self.cluster.items(f"/api/v1/{kind}", labelSelector=OURS)
        ]


@pytest.fixture
def site(plane):
    site = Site(plane)
    yield site
    plane.cluster.delete(site.node_path)
    for kind in ("configmaps", "secrets"):
        for item in plane.cluster.items(f"/api/v1/{kind}", labelSelector=OURS):
            plane.cluster.delete("/api/v1/namespaces/{namespace}/{}/{name}".format(kind, **item["metadata"]))


@pytest.fixture
def sync(site, world, settings):
    """Stores the cluster's nodes and namespaces as the watcher would, applies a policy if given one, runs a pass."""
    settings.KUBECONFIG, settings.NAMESPACE = str(site.plane.kubeconfig), site.home

    def run(*, watcher_lags=False, **policy):
        for kind, table in () if watcher_lags else ((NAMESPACES, Namespace), (NODES, Node)):
            rows = [msgspec.convert(item, kind.wire).row() for item in site.cluster.items(kind.path)]
            with lock_ledger() as txn:
                inventory.record_list(txn, table, rows)
        world.apply(**policy)
        sync_cluster(even_if_unchanged=True)

    return run


@pytest.fixture
def scheduler_paths(site, settings):
    """Opts in to the scheduler's configuration, and gives its paths as a ConfigMap and as a Secret."""
    settings.SCHEDULER_CONFIGMAP, settings.EXTENDER_URL = f"{site.name}/scheduler", EXTENDER
    return [f"/api/v1/namespaces/{site.name}/{kind}/scheduler" for kind in ("configmaps", "secrets")]


def record(name):
    return SyncTarget.objects.get(name=name)


def test_the_policy_is_published_without_its_members(site, sync):
    members = [{"user": "ada", "role": "lead"}, {"group": "robots"}]
    sync(teams=[team(site.name, a100=4) | {"members": members}], pools=[POOL])
    assert list(site.cluster.get(site.policy_path)["data"]) == ["policy.yaml"]
    published = site.document(site.policy_path)
    assert published["teams"] == [
        {"name": site.name, "namespaces": [site.name], "quotas": [{"model": "a100", "limit": 4}]}
    ]
    assert published["pools"] == [POOL]
    assert sorted(site.written()) == ["gpu-quota", "gpuquota-policy"]


def test_a_team_reads_its_limits_and_how_to_reach_its_pools(site, sync):
    closed = {"name": "closed", "nodeSelector": {"pool": "closed"}, "teams": []}
    sync(teams=[team("lab", any=10), team(site.name, "lab", a100=2.5)], pools=[POOL, closed])
    assert list(site.cluster.get(site.quota_path)["data"]) == ["quota.yaml"]
    assert site.document(site.quota_path) == {
        "team": site.name,
        "mode": "enforce",
        "quotas": [{"model": "a100", "limit": 2.5, "guaranteed": 0}],
        "ancestors": [{"team": "lab", "quotas": [{"model": "any", "limit": 10, "guaranteed": 0}]}],
        "pools": [{"name": "live", "nodeSelector": {"pool": "live"}, "tolerations": [TAINT | {"operator": "Equal"}]}],
    }


def test_a_teams_configmap_follows_its_namespaces(site, sync):
    def owners():
        targets = site.cluster.items("/api/v1/configmaps", labelSelector=OURS, fieldSelector="metadata.name=gpu-quota")
        return {item["metadata"]["namespace"]: yaml.safe_load(item["data"]["quota.yaml"])["team"] for item in targets}

    matched, labelled, leaving = f"{site.name}-red-1", f"{site.name}-labelled", f"{site.name}-red-2"
    site.plane.add(*map(manifests.namespace, (matched, leaving)), manifests.namespace(labelled, {"of": site.name}))
    site.cluster.delete(f"/api/v1/namespaces/{leaving}")
    red = team("red", namespaces=[site.name, f"{site.name}-red-*", "not-created-yet"], any=1)
    blue = team("blue", namespaces=[], any=1) | {"namespaceSelector": {"of": site.name}}
    sync(teams=[red, blue], settings={"unassignedNamespaces": {"team": "blue"}})
    assert owners() == {site.name: "red", matched: "red", labelled: "blue"}
    assert not SyncTarget.objects.exclude(error="").exists()

    sync(teams=[red | {"namespaces": []}, blue | {"namespaces": [site.name]}])
    assert owners() == {site.name: "blue", labelled: "blue"}
    assert not SyncTarget.objects.filter(namespace=matched).exists()


def test_nothing_is_removed_before_the_watcher_has_listed(site, sync):
    site.add_configmap("gpu-quota", site.name, OUR_LABEL)
    sync(watcher_lags=True, **site.policy())
    assert site.written() == ["gpu-quota"]


def test_the_schedulers_configmap_follows_the_resources_and_the_setting(site, sync, scheduler_paths, settings):
    sync(resources=[{"name": "example.com/gpu"}])
    data = site.cluster.get(scheduler_paths[0])["data"]
    current, legacy = yaml.safe_load(data["config.yaml"]), json.loads(data["policy.cfg"])
    assert (current["kind"], legacy["kind"]) == ("KubeSchedulerConfiguration", "Policy")
    for (extender,) in (current["extenders"], legacy["extenders"]):
        assert extender["urlPrefix"] == EXTENDER
        assert {"name": "example.com/gpu"} in extender["managedResources"]

    settings.SCHEDULER_CONFIGMAP = ""
    sync()
    assert site.written() == ["gpuquota-policy"]


def test_a_token_moves_the_schedulers_configuration_into_a_secret(site, sync, scheduler_paths, settings):
    sync()
    settings.EXTENDER_TOKEN = "s3cret/+"
    sync()
    assert site.cluster.find(scheduler_paths[0]) is None
    data = site.cluster.get(scheduler_paths[1])["data"]
    for key in ("config.yaml", "policy.cfg"):
        assert b"http://scheduler:s3cret%2F%2B@gpuquota.invalid:3456/scheduler" in base64.b64decode(data[key])
    assert "s3cret" not in repr([*site.cluster.items("/api/v1/configmaps"), *SyncTarget.objects.values()])

    settings.EXTENDER_TOKEN = ""
    sync()
    assert [bool(site.cluster.find(path)) for path in scheduler_paths] == [True, False]


@pytest.mark.parametrize("ending", ["pool removed", "observe mode", "node relabelled"])
def test_a_pools_taint_comes_and_goes_and_the_others_stay(site, sync, ending):
    sync(pools=[POOL])
    assert site.taints() == ([THEIRS, TAINT], SPELT)
    if ending == "node relabelled":
        site.cluster.patch(site.node_path, {"metadata": {"labels": {"pool": None}}})
    sync(prune=ending == "pool removed", settings={"mode": "observe" if ending == "observe mode" else "enforce"})
    assert site.taints() == ([THEIRS], None)
    assert not SyncTarget.objects.filter(kind="Node").exists()


def test_observe_mode_never_touches_a_node(site, sync):
    before = site.cluster.get(site.node_path)
    sync(settings={"mode": "observe"}, **site.policy())
    assert site.cluster.get(site.node_path) == before
    assert site.document(site.quota_path)["mode"] == "observe"


def test_a_taint_added_between_our_read_and_our_write_survives(site, sync, monkeypatch):
    late, find = {"key": "example.com/late", "effect": "NoExecute"}, Cluster.find

    def find_and_be_overtaken(cluster, path):
        found = find(cluster, path)
        if path == site.node_path:
            monkeypatch.setattr(Cluster, "find", find)
            site.set_taints(THEIRS, late)
        return found

    monkeypatch.setattr(Cluster, "find", find_and_be_overtaken)
    sync(pools=[POOL])
    assert [taint["key"] for taint in site.taints()[0]] == [THEIRS["key"], late["key"], TAINT["key"]]


@pytest.mark.parametrize(("first", "second"), [([], [TAINT]), ([TAINT], []), ([TAINT], [TAINT | {"value": "other"}])])
def test_a_change_is_undone_before_the_watcher_has_seen_it(site, sync, first, second):
    sync(pools=[POOL | {"taints": first}])
    sync()
    for taints in (second, first):
        sync(watcher_lags=True, pools=[POOL | {"taints": taints}])
        assert site.taints()[0] == [THEIRS, *taints]


def test_a_clashing_taint_stays_and_is_recorded(site, sync):
    site.set_taints(TAINT | {"value": "theirs"})
    sync(pools=[POOL])
    assert site.taints() == ([TAINT | {"value": "theirs"}], None)
    row = record(site.name)
    assert (row.desired, row.applied, row.applied_at) == (SPELT, "", None)
    assert "clashes with gpuquota.io/pool=theirs:NoSchedule" in row.error


def test_drift_is_repaired(site, sync):
    sync(**site.policy())
    data = site.cluster.get(site.quota_path)["data"]
    site.cluster.delete(site.policy_path)
    edit = {"metadata": {"annotations": {"note": "theirs"}}, "data": {"quota.yaml": "limit: 99", "extra": "x"}}
    site.cluster.patch(site.quota_path, edit)
    site.set_taints(THEIRS)
    sync()
    repaired = site.cluster.get(site.quota_path)
    assert (repaired["data"], repaired["metadata"]["annotations"]) == (data, {"note": "theirs"})
    assert site.document(site.policy_path)["pools"] == [POOL]
    assert site.taints() == ([THEIRS, TAINT], SPELT)


def test_someone_elses_configmap_is_left_alone_unless_adopting(site, sync, settings):
    theirs = site.add_configmap("gpu-quota", site.name)
    sync(**site.policy())
    assert "GPUQUOTA_ADOPT_OBJECTS" in record("gpu-quota").error
    sync(prune=True)
    assert site.cluster.get(site.quota_path) == theirs

    settings.ADOPT_OBJECTS = True
    sync(**site.policy())
    assert (site.limit(), record("gpu-quota").error) == (4, "")
    assert "gpu-quota" in site.written()


@pytest.mark.usefixtures("scheduler_paths")
def test_an_idle_pass_writes_nothing_and_reads_no_node(site, sync, settings, clock, monkeypatch):
    settings.EXTENDER_TOKEN = "s3cret"
    sync(**site.policy())
    sync()
    records, calls, call = list(SyncTarget.objects.values()), [], Cluster._call
    monkeypatch.setattr(Cluster, "_call", lambda *args, **options: calls.append(args[1:]) or call(*args, **options))
    clock.advance(10)
    sync_cluster(even_if_unchanged=False)
    assert calls == []
    sync_cluster(even_if_unchanged=True)
    assert calls == [("GET", "/api/v1/configmaps"), ("GET", f"/api/v1/namespaces/{site.name}/secrets/scheduler")]
    assert list(SyncTarget.objects.values()) == records
    assert SyncState.objects.get().synced_at == clock.now


def test_each_target_records_desired_applied_when_and_error(site, sync, clock):
    sync(**site.policy())
    began, first = clock.now, record("gpu-quota").desired
    assert {(row.name, row.applied == row.desired, row.applied_at, row.error) for row in SyncTarget.objects.all()} == {
        (name, True, began, "") for name in ("gpuquota-policy", "gpu-quota", site.name)
    }

    site.cluster.patch(site.quota_path, {"immutable": True})
    clock.advance(10)
    sync(**site.policy(limit=5))
    row = record("gpu-quota")
    assert row.desired != first
    assert (row.applied, row.applied_at) == (first, began)
    assert "immutable" in row.error
    assert (record("gpuquota-policy").applied_at, record(site.name).applied_at) == (clock.now, began)

    site.cluster.delete(site.quota_path)
    clock.advance(10)
    sync()
    row = record("gpu-quota")
    assert (row.applied, row.applied_at, row.error, site.limit()) == (row.desired, clock.now, "", 5)


def test_an_unreachable_cluster_is_recorded_and_forgets_nothing(site, sync, settings, tmp_path):
    sync(**site.policy())
    records = list(SyncTarget.objects.values())
    dead = tmp_path / "kubeconfig"
    dead.write_text(site.plane.kubeconfig.read_text().replace(site.cluster.server, f"https://{HOST}:{free_port()}"))
    settings.KUBECONFIG = str(dead)
    sync(**site.policy(limit=5))
    assert "refused" in SyncState.objects.get().error
    assert list(SyncTarget.objects.values()) == records

    settings.KUBECONFIG = str(site.plane.kubeconfig)
    sync_cluster(even_if_unchanged=False)
    assert (site.limit(), SyncState.objects.get().error) == (5, "")


def test_uninstall_keeps_what_is_not_ours(site, sync):
    theirs = site.add_configmap("gpu-quota", site.name)
    sync(**site.policy())
    site.add_configmap("notes", site.home)
    assert f"Kept the namespace {site.home}, because it holds configmaps/notes" in list(uninstall(site.cluster))
    assert site.cluster.get(f"/api/v1/namespaces/{site.home}")["status"]["phase"] == "Active"
    assert site.cluster.get(site.quota_path) == theirs
    sync()  # a worker that still runs writes nothing back
    assert (site.written(), site.taints()) == ([], ([THEIRS], None))


def test_the_documented_rights_are_enough_to_sync_and_uninstall(site, sync, settings, tmp_path):
    def kubectl(*args, **options):
        return subprocess.check_output([site.plane.kubectl, *args], text=True, **options)

    manual = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    kubectl("create", "-f", "-", input=re.search(r"(?s)```yaml\n(apiVersion: rbac.*?)```", manual)[1])
    kubectl("create", "serviceaccount", "portal")
    kubectl("create", "clusterrolebinding", "portal", "--clusterrole=gpuquota", "--serviceaccount=default:portal")
    config = yaml.safe_load(site.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", "portal").strip()}
    settings.KUBECONFIG = tmp_path / "kubeconfig"
    settings.KUBECONFIG.write_text(yaml.safe_dump(config))

    sync(**site.policy())
    assert (site.limit(), site.taints()) == (4, ([THEIRS, TAINT], SPELT))
    with Cluster.connect(settings.KUBECONFIG) as limited:
        assert f"Kept the namespace {site.home}" in list(uninstall(limited))[-1]
    assert (site.written(), site.taints()) == ([], ([THEIRS], None))
    assert list(uninstall(site.cluster)) == [f"Removed the namespace {site.home}"]


def test_celery_carries_a_change_and_the_uninstall_command_removes_it(site, tmp_path):
    env = {
        "GPUQUOTA_NAMESPACE": site.home,
        "GPUQUOTA_SCHEDULER_CONFIGMAP": "scheduler",
        "GPUQUOTA_EXTENDER_URL": EXTENDER,
        "GPUQUOTA_EXTENDER_TOKEN": "s3cret",
    }
    pod, pod_path = manifests.pod("woken", site.name), f"/api/v1/namespaces/{site.name}/pods/woken"
    pod["metadata"]["annotations"] = {WOKEN: "earlier", "note": "theirs"}
    site.plane.add(pod)
    portal = Portal(tmp_path, site.plane.kubeconfig, env)
    try:
        portal.spawn("watch")
        portal.spawn("worker")  # with no beat, only a save's own message can bring the change
        eventually(lambda: site.document(site.policy_path))
        portal.apply(site.policy())
        eventually(lambda: (site.limit(), site.taints()), (4, ([THEIRS, TAINT], SPELT)))
        assert sorted(site.written()) == ["gpu-quota", "gpuquota-policy", "scheduler"]
        portal.output("uninstall")
    finally:
        portal.stop()
    assert (site.written(), site.taints()) == ([], ([THEIRS], None))
    assert site.cluster.get(pod_path)["metadata"]["annotations"] == {"note": "theirs"}
    assert site.cluster.get(f"/api/v1/namespaces/{site.home}")["status"]["phase"] == "Terminating"


def test_a_save_stands_while_redis_is_down_and_the_periodic_pass_catches_up(site, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setattr(stores, "free_port", lambda: port)  # so that Redis comes back where it was
    env = {"GPUQUOTA_NAMESPACE": site.home, "GPUQUOTA_BROKER_URL": f"redis://{HOST}:{port}/0"}
    portal = Portal(tmp_path, site.plane.kubeconfig, env)
    try:
        with stores.redis(tmp_path):
            portal.spawn("watch")
            portal.spawn("worker", "--beat")
            eventually(lambda: site.document(site.policy_path))
        portal.apply(site.policy())
        assert site.limit() is None
        with stores.redis(tmp_path):
            eventually(lambda: (site.limit(), site.taints()), (4, ([THEIRS, TAINT], SPELT)))
            portal.require_running()
    finally:
        portal.kill()
