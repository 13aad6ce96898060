import json
import subprocess
import sys
import time

import psycopg
import pytest
import redis

from quotas.common import children
from quotas.kube import client
from quotas.kube.client import Cluster, ClusterError
from quotas.sandbox import manifests, programs, stores
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.kubelet import Kubelet
from quotas.sandbox.processes import free_port

PLAIN_SCHEDULER = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"
PODS = "/api/v1/namespaces/default/pods"


def eventually(check):
    deadline = time.monotonic() + 90
    while not check():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def phase(plane, name):
    return plane.cluster.get(f"{PODS}/{name}")["status"]["phase"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controller_manager=True) as plane, Kubelet(plane.cluster):
        plane.add(manifests.node("gpu-1", 8, "Tesla-T4"))
        plane.start_scheduler(PLAIN_SCHEDULER)
        yield plane


def test_a_pod_binds_runs_succeeds_and_goes(plane):
    plane.add(manifests.pod("brief", "default", run_seconds=1), manifests.pod("endless", "default"))
    eventually(lambda: (phase(plane, "brief"), phase(plane, "endless")) == ("Succeeded", "Running"))
    brief = plane.cluster.get(f"{PODS}/brief")
    ended = brief["status"]["containerStatuses"][0]["state"]["terminated"]
    assert brief["spec"]["nodeName"] == "gpu-1"
    assert ended["startedAt"] < ended["finishedAt"]

    plane.cluster.delete(f"{PODS}/endless")
    eventually(lambda: plane.cluster.find(f"{PODS}/endless") is None)


def test_deployments_and_jobs_work(plane):
    plane.add(
        manifests.namespace("owners"),
        manifests.deployment(manifests.pod("server", "owners"), replicas=2),
        manifests.job(manifests.pod("brief", "owners", run_seconds=1), pods=2),
        manifests.job(manifests.pod("endless", "owners")),
    )
    deployment, jobs = "/apis/apps/v1/namespaces/owners/deployments/server", "/apis/batch/v1/namespaces/owners/jobs"
    eventually(lambda: plane.cluster.get(deployment)["status"].get("readyReplicas") == 2)
    eventually(lambda: plane.cluster.get(f"{jobs}/brief")["status"].get("succeeded") == 2)
    eventually(lambda: plane.cluster.get(f"{jobs}/endless")["status"].get("ready") == 1)

    for path in (deployment, f"{jobs}/brief", f"{jobs}/endless"):
        plane.cluster.delete(path, {"propagationPolicy": "Background"})
    eventually(lambda: not plane.cluster.get("/api/v1/namespaces/owners/pods")["items"])


def test_kubectl_ignores_the_users_home_and_kubeconfig(plane, tmp_path):
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "config")}
    assert subprocess.check_output([plane.kubectl, "get", "nodes", "-o", "name"], env=env) == b"node/gpu-1\n"
    assert not list(tmp_path.iterdir())


def test_a_program_that_cannot_start_shows_its_log(plane):
    with pytest.raises(SandboxError, match=r"(?s)exited with status 1.*misspelt"):
        plane.start_scheduler(PLAIN_SCHEDULER.replace("}", ", misspelt: 1}"))


def test_a_watch_delivers_each_event_while_it_is_open(plane):
    path = "/api/v1/namespaces/kube-public/secrets"
    events = plane.cluster.watch(path, plane.cluster.get(path)["metadata"]["resourceVersion"])
    for name in ("first", "second"):  # a buffered watch would have ended before the second is made
        plane.cluster.create(path, {"metadata": {"name": name}})
        event = next(event for event in events if event.type == "ADDED")
        assert json.loads(bytes(event.object))["metadata"]["name"] == name
    events.close()


def test_lists_are_paged_and_refusals_explained(plane, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    plane.add(*(manifests.namespace(f"paged-{number}", {"paged": "a.b"}) for number in range(5)))
    pages = plane.cluster.pages("/api/v1/namespaces", labelSelector="paged in (a.b, c)")
    assert [len(page.items) for page in pages] == [2, 2, 1]
    with pytest.raises(ClusterError, match="already exists") as refusal:
        plane.add(manifests.namespace("paged-0"))
    assert refusal.value.status == 409


def test_a_local_cluster_is_reached_without_the_proxy(plane, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with Cluster.connect(plane.kubeconfig) as cluster:
        assert cluster.get("/version")["minor"] == "34"


def test_the_kubelet_outlives_the_api_server(plane):
    plane.restart_apiserver()
    plane.add(manifests.pod("later", "default", node_name="gpu-1"))
    eventually(lambda: phase(plane, "later") == "Running")


def test_kubernetes_1_18_schedules_with_a_legacy_policy(tmp_path):
    policy = json.dumps({"kind": "Policy", "apiVersion": "v1", "predicates": [{"name": "PodFitsResources"}]})
    with ControlPlane(tmp_path, "1.18") as old, Kubelet(old.cluster):
        scheduler = old.start_legacy_scheduler(policy, "gpu-scheduler")
        old.add(manifests.node("gpu-1", 1), manifests.pod("old", "default", scheduler="gpu-scheduler", run_seconds=1))
        eventually(lambda: phase(old, "old") == "Succeeded")
        assert old.cluster.get("/version")["minor"].startswith("18")
        children.stop([scheduler])


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUQUOTA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.usefixtures("empty_cache")
def test_a_platform_without_builds_is_pointed_to_kind(tmp_path, monkeypatch):
    (tmp_path / "channel/noarch").mkdir(parents=True)
    (tmp_path / "channel/noarch/repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(programs, "CHANNEL", (tmp_path / "channel").as_uri())
    with pytest.raises(SandboxError, match=r"(?s)no build of etcd.*kind create cluster.*gpuquota up"):
        programs.install("etcd")


@pytest.mark.usefixtures("empty_cache")
def test_a_failed_download_is_explained_and_not_cached(monkeypatch):
    monkeypatch.setattr(programs, "CHANNEL", f"http://127.0.0.1:{free_port()}/channel")
    for _ in range(2):
        with pytest.raises(SandboxError, match="Could not download etcd"):
            programs.install("etcd")


@pytest.mark.usefixtures("empty_cache")
def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r'pip install "\.\[sandbox\]"'):
        programs.install("etcd")


def test_the_throwaway_servers_answer(tmp_path):
    with stores.postgres(tmp_path) as url, psycopg.connect(url) as connection:
        assert connection.execute("SELECT set_config('TimeZone', 'Europe/Paris', false)").fetchone()
    with stores.redis(tmp_path) as url, redis.Redis.from_url(url) as connection:
        assert connection.ping()
