"""The webhooks, on a cluster whose own scheduler knows nothing of the portal."""

import base64
import json
import socket
import sqlite3
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import urllib3

from quotas.kube.client import ClusterError
from quotas.kube.formats.webhooks import KINDS, path_of
from quotas.sandbox import manifests
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, free_port
from tests.cluster.harness import eventually, renamed, usage

OURS, GATE = "gpu-scheduler", [{"name": "gpuquota.io/quota"}]
FULL = "a100 quota of 1 has no room for 1 more"


@pytest.fixture(scope="module")
def portal_settings():
    return {"GPUQUOTA_SCHEDULER_NAME": OURS}


@pytest.fixture(scope="module")
def webhook_options():
    return ["--fail-closed", "--check-bindings"]


@pytest.fixture(scope="module")
def scheduler(plane, portal):
    config = portal.scheduler_config("--dedicated")
    profiles = [{"schedulerName": name} for name in ("default-scheduler", "other")]
    plane.start_scheduler(renamed(config, "", profiles=profiles, extenders=[]))
    return plane.start_scheduler(config)


@pytest.fixture
def full(case):
    case.set_limits(a100=1)
    case.add_nodes("a100-1", "t4-1")
    eventually(lambda: f"{case.name}-t4-1" in case.stored_nodes())
    case.run("first")
    return case


def events(case, name):
    found = case.plane.cluster.items(f"/api/v1/namespaces/{case.name}/events")
    return [(event["reason"], event["message"]) for event in found if event["involvedObject"]["name"] == name]


def await_gated(case, name, reason=FULL):
    eventually(lambda: ("WaitingForQuota", f"team {case.name}: {reason}") in events(case, name))
    assert case.get(name)["spec"]["schedulingGates"] == GATE


def test_pods_are_routed_wait_at_the_gate_and_pass_in_queue_order(full):
    full.plane.add(manifests.priority_class(full.name, 10))
    full.submit("low")
    await_gated(full, "low")
    full.submit("high", priority_class=full.name)
    await_gated(full, "high")
    full.run("web", gpus=0)
    assert [full.get(name)["spec"]["schedulerName"] for name in ("first", "web")] == [OURS, "default-scheduler"]
    full.end("first")
    full.await_bound("web", "high")
    full.set_limits(a100=2)
    full.await_bound("web", "high", "low")
    assert not [reason for name in ("low", "high") for reason, _ in events(full, name) if reason == "FailedScheduling"]
    affinity = full.get("low")["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert affinity["nodeSelectorTerms"] == [
        {"matchExpressions": [{"key": manifests.PRODUCT_LABEL, "operator": "In", "values": ["a100"]}]}
    ]


def test_a_model_with_no_node_yet_becomes_affinity_for_an_autoscaler(case):
    label = {"karpenter.k8s.aws/instance-gpu-name": "l4"}
    case.portal.apply({"models": [{"name": "l4", "nodeSelector": label}], "teams": [case.team(l4=1)]})
    case.submit("first")
    eventually(lambda: not case.get("first")["spec"].get("schedulingGates"))
    assert '"key": "karpenter.k8s.aws/instance-gpu-name"' in json.dumps(case.get("first")["spec"]["affinity"])
    case.submit("second")
    await_gated(case, "second", "l4 quota of 1 has no room for 1 more")
    case.add_nodes("bought-1", labels=label)
    case.await_bound("first")


def test_a_pod_gets_its_pools_tolerations_and_keeps_its_own_affinity_and_gates(full):
    pool = {"name": full.name, "nodeSelector": full.labels, "teams": [full.name]}
    full.portal.apply(
        {"teams": [full.team(a100=2)], "pools": [pool | {"taints": [{"key": "kept", "effect": "NoSchedule"}]}]}
    )
    eventually(lambda: full.plane.cluster.get(f"/api/v1/nodes/{full.name}-a100-1")["spec"].get("taints"))
    pod = full.pod("second", products=["a100", "t4"])
    pod["spec"]["schedulingGates"] = [{"name": "example.com/queue"}]
    full.plane.add(pod)
    eventually(lambda: full.recorded("second", "confirmed"))
    assert full.recorded("second", "state") == "waiting"
    full.plane.cluster.patch(f"{full.pods_path}/second", {"spec": {"schedulingGates": GATE}})
    full.await_bound("first", "second")


def test_kubectl_warns_of_a_pod_that_can_never_fit_and_a_dry_run_holds_nothing(full, token):
    def create(pod):
        command = [full.plane.kubectl, "create", "--dry-run=server", "-f", "-"]
        return subprocess.run(command, input=json.dumps(pod), capture_output=True, text=True, check=True).stderr

    assert "a100 quota of 1 can never hold 2" in create(full.pod("large", 2))
    full.set_limits(a100=2)
    assert create(full.pod("direct", node_name=f"{full.name}-a100-1")) == ""
    assert usage(full.portal, token, full.name)["used"]["a100"] == 1


def test_a_pod_that_names_its_node_is_stopped_at_the_limit(full):
    with pytest.raises(ClusterError, match=FULL):
        full.submit("direct", node_name=f"{full.name}-a100-1")
    full.set_limits(a100=2)
    full.run("direct", node_name=f"{full.name}-a100-1")
    eventually(lambda: full.recorded("direct", "state"), "running")
    assert not full.recorded("direct", "bypassed")


def test_a_burst_of_pods_that_name_their_node_gets_exactly_the_limit(full):
    full.set_limits(a100=4)
    pods = [full.pod(f"direct-{number}", node_name=f"{full.name}-a100-1") for number in range(12)]
    with ThreadPoolExecutor(len(pods)) as pool:
        names = [pod["metadata"]["name"] for pod in pool.map(lambda pod: created(full, pod), pods) if pod]
    assert len(names) == 3
    for name in names:
        eventually(lambda: full.recorded(name, "state"), "running")  # noqa: B023
        assert not full.recorded(name, "bypassed")


def test_idle_connections_do_not_stop_the_webhooks(full):
    tls = ssl.create_default_context(cafile=f"{full.portal.directory}/data/webhooks/tls.crt")
    full.set_limits(a100=2)
    with ExitStack() as spare:
        for _ in range(20):
            link = socket.create_connection((HOST, full.portal.webhook_port), timeout=10)
            spare.enter_context(tls.wrap_socket(link, server_hostname=HOST))
        full.run("direct", node_name=f"{full.name}-a100-1")


def test_failing_closed_a_pod_that_fits_is_refused_while_it_cannot_be_held(full):
    full.set_limits(a100=2)
    with closing(sqlite3.connect(full.portal.directory / "data/gpuquota.sqlite3", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        with pytest.raises(ClusterError, match="could not hold the pod's quota"):
            full.submit("direct", node_name=f"{full.name}-a100-1")


def test_a_caller_other_than_the_api_server_holds_nothing(full, token):
    def allowed(gpus):
        pod = full.pod("made-up", gpus, node_name=f"{full.name}-a100-1")
        pod["metadata"]["uid"] = f"made-up-{gpus}"
        review = {"request": {"uid": "call", "namespace": full.name, "object": pod}}
        with urllib3.PoolManager(ca_certs=f"{full.portal.directory}/data/webhooks/tls.crt") as pool:
            url = f"https://{HOST}:{full.portal.webhook_port}/webhooks/validate"
            return pool.request("POST", url, json=review).json()["response"]["allowed"]

    full.set_limits(a100=2)
    assert (allowed(2), allowed(1)) == (False, True)
    assert usage(full.portal, token, full.name)["used"]["a100"] == 1
    full.run("real", node_name=f"{full.name}-a100-1")


def test_a_scheduler_without_the_extender_is_stopped_at_the_binding(full):
    full.submit("other", scheduler="other", products=["a100"])
    await_gated(full, "other")
    full.plane.cluster.patch(f"{full.pods_path}/other", {"spec": {"schedulingGates": None}})
    full.await_reason("other", FULL)
    assert full.get("other")["spec"]["schedulerName"] == "other"
    full.end("first")
    full.await_bound("other")


def test_observe_mode_changes_no_pod_and_lets_the_gated_through(full):
    full.submit("gated")
    await_gated(full, "gated")
    full.portal.apply({"teams": [full.team(a100=1) | {"mode": "observe"}]})
    full.submit("plain")
    full.await_bound("first", "gated", "plain")
    assert full.get("plain")["spec"]["schedulerName"] == "default-scheduler"
    assert "affinity" not in full.get("gated")["spec"]


def test_the_own_certificate_is_kept_in_a_secret_and_renewed_without_a_restart(plane, portal, tmp_path):
    port, secret = free_port(), "/api/v1/namespaces/gpuquota/secrets/own"
    eventually(lambda: plane.cluster.find("/api/v1/namespaces/gpuquota"))
    server = portal.spawn(
        "webhook", f"--port={port}", f"--cert-dir={tmp_path}", "--own-certificate=own", "--service=hooks"
    )

    def served():
        if not (found := plane.cluster.find(secret)):
            return None
        certificate = base64.b64decode(found["data"]["tls.crt"]).decode()
        tls = ssl.create_default_context(cadata=certificate)
        with suppress(OSError), socket.create_connection((HOST, port)) as plain:
            tls.wrap_socket(plain, server_hostname="hooks.gpuquota.svc").close()
            return certificate
        return None

    first = eventually(served)
    plane.cluster.delete(secret)
    eventually(lambda: served() not in (None, first))
    server.terminate()


def test_the_way_out_needs_no_database_and_uninstall_leaves_no_gate_or_webhook(full, tmp_path):
    full.submit("second")
    await_gated(full, "second")
    full.portal.kill()
    full.run("web", gpus=0, node_name=f"{full.name}-t4-1")
    with pytest.raises(ClusterError, match="failed calling webhook"):
        full.submit("refused")
    full.submit("unbound", gpus=0, scheduler="nobody")
    binding = {"metadata": {"name": "unbound"}, "target": {"name": f"{full.name}-t4-1"}}
    for _ in range(10):  # of webhooks that are called side by side, the first to fail is quoted
        with pytest.raises(ClusterError, match=r"/webhooks/binding\?timeout"):  # an address without the secret
            full.plane.cluster.create(f"{full.pods_path}/unbound/binding", binding)

    settings = {
        "GPUQUOTA_LET_ALL_THROUGH": "true",
        "GPUQUOTA_DATABASE_URL": f"postgres://nobody@{HOST}:{free_port()}/gone",
    }
    way_out = Portal(tmp_path, full.plane.kubeconfig, settings)
    try:
        way_out.spawn("scheduler-api", f"--port={full.portal.extender_port}")
        way_out.spawn(
            "webhook", f"--port={full.portal.webhook_port}", f"--cert-dir={full.portal.directory}/data/webhooks"
        )
        way_out.spawn("watch")
        full.await_bound("first", "second", "web")
        full.run("third")
        assert urllib3.request("GET", f"{full.portal.extender_url}/readyz").json()["lets_all_through"]
    finally:
        way_out.kill()

    full.plane.cluster.delete(path_of(KINDS[1], "gpuquota"))
    full.plane.cluster.patch(
        path_of(KINDS[0], "gpuquota"),
        {
            "webhooks": [
                hook | {"failurePolicy": "Ignore"}
                for hook in full.plane.cluster.get(path_of(KINDS[0], "gpuquota"))["webhooks"]
            ]
        },
    )
    left = full.pod("left", scheduler=OURS)
    left["spec"]["schedulingGates"] = GATE
    eventually(lambda: created(full, left))
    report = full.portal.output("uninstall")
    assert f"Pod {full.name}/left names gpu-scheduler and waits for ever" in report
    assert "schedulingGates" not in full.get("left")["spec"]
    assert [full.plane.cluster.find(path_of(kind, "gpuquota")) for kind in KINDS] == [None, None]


def created(case, pod):
    """The API server takes a moment to follow a change to its webhooks."""
    try:
        return case.plane.cluster.create(case.pods_path, pod)
    except ClusterError:
        return None
