"""`gpuquota doctor` against a real API server. The tests play the schedulers and the watcher."""

import base64
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest
import trustme
import yaml
from click.testing import CliRunner
from django.db import OperationalError, connection

from portal.commands import doctor
from quotas.kube.formats import scheduler_config
from quotas.ledger.models.sync import SyncState
from quotas.ledger.models.workloads import Ledger, Workload
from quotas.ledger.state import current_snapshot
from quotas.pruning import tasks
from quotas.sandbox import manifests
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.processes import HOST, free_port
from tests.cluster.harness import eventually, scheduler_message
from tests.world import GPU, team

PODS = "/api/v1/namespaces/vision/pods"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
NOT_OURS = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "gpuquota"]}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """With no kubelet, so that pods stay as the tests leave them."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add(manifests.namespace("vision"), manifests.namespace("gpuquota"))
        yield plane


@pytest.fixture(autouse=True)
def healthy(plane, world):
    world.clock.now = datetime.now(UTC)
    world.start(team("vision", a100=4))
    Ledger.objects.update(watched_at=world.clock.now)
    SyncState.objects.update(synced_at=world.clock.now)
    yield
    for path in (PODS, "/api/v1/namespaces/gpuquota/pods"):
        plane.cluster.delete(path, {"gracePeriodSeconds": 0})
    for path in ("/api/v1/nodes", *(f"{ADMISSION}/{kind}webhookconfigurations" for kind in ("mutating", "validating"))):
        plane.cluster.delete(path)


@pytest.fixture
def report(plane):
    def run(*options, kubeconfig=plane.kubeconfig):
        result = CliRunner().invoke(doctor.command, [f"--kubeconfig={kubeconfig}", *options], catch_exceptions=False)
        assert result.exit_code == ("BROKEN" in result.output)
        return result.output

    return run


def bind(plane, world, name, *, asks, gpus=1, **options):
    uid = plane.cluster.create(PODS, manifests.pod(name, "vision", gpus, **options))["metadata"]["uid"]
    plane.cluster.create(f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": "a100-1"}})
    if gpus and asks:
        world.running("vision", uid=uid)
    elif gpus:
        world.see(world.pod("vision", uid=uid), node="a100-1")


def register(plane, name, config, excluded=NOT_OURS):
    """It has no rules, so the API server never calls it."""
    kind = "mutating" if name == "mutate" else "validating"
    webhook = {
        "name": f"{name}.gpuquota.io",
        "clientConfig": config,
        "namespaceSelector": {"matchExpressions": [excluded] if excluded else []},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    body = {"metadata": {"generateName": "any-name-"}, "webhooks": [webhook]}
    plane.cluster.create(f"{ADMISSION}/{kind}webhookconfigurations", body)


def bundle(authority):
    return base64.b64encode(authority.cert_pem.bytes()).decode()


@contextmanager
def tls_server(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)

    def serve():
        with suppress(OSError):
            while True:
                link, _ = listener.accept()
                with link, suppress(OSError):
                    context.wrap_socket(link, server_side=True).close()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"https://{HOST}:{listener.getsockname()[1]}/"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def as_user(plane, directory, **changes):
    document = yaml.safe_load(plane.kubeconfig.read_text())
    document["users"][0]["user"] = changes
    (directory / "kubeconfig").write_text(yaml.safe_dump(document))
    return directory / "kubeconfig"


def test_a_sound_cluster(plane, world, report, settings):
    assert "unknown  Scheduler:" in report()
    settings.SCHEDULER_NAME, authority = "gpu-scheduler", trustme.CA()
    plane.add(manifests.node("auto", labels={"karpenter.sh/nodepool": "gpus"}))
    bind(plane, world, "train", asks=True, scheduler="gpu-scheduler")
    bind(plane, world, "web", asks=False, gpus=0)
    with tls_server(authority) as url:
        for name in ("mutate", "validate", "binding"):
            register(plane, name, {"url": url, "caBundle": bundle(authority)})
        found = report()
        assert "ok       Scheduler:" in found
        assert "0 broken, 0 warnings" in found
        settings.GATE = False
        assert "warning  Autoscaler: With no gate, the autoscaler of auto" in report()


def test_following_the_fixes_gives_an_account_its_rights(plane, report, tmp_path):
    accounts = "/api/v1/namespaces/gpuquota/serviceaccounts"
    plane.cluster.create(accounts, {"metadata": {"name": "portal"}})
    token = plane.cluster.create(f"{accounts}/portal/token", {"spec": {}})["status"]["token"]
    own = as_user(plane, tmp_path, token=token)
    found = report(kubeconfig=own)
    assert "BROKEN   Rights of the watcher: This identity may not create events." in found
    assert "unknown  ResourceQuotas:" in found
    assert "gpuquota/portal may not get, patch nodes" in report("--service-account=gpuquota/portal")

    rules = [yaml.safe_load(line.partition("ClusterRole: ")[2]) for line in found.splitlines() if "Add to" in line]
    plane.cluster.create(f"{RBAC}/clusterroles", {"metadata": {"name": "portal"}, "rules": rules})
    subject = {"kind": "ServiceAccount", "namespace": "gpuquota", "name": "portal"}
    binding = {"metadata": {"name": "portal"}, "roleRef": {"kind": "ClusterRole", "name": "portal"}}
    plane.cluster.create(f"{RBAC}/clusterrolebindings", binding | {"subjects": [subject]})
    eventually(lambda: report(kubeconfig=own).count("ok       Rights"), 2)


def test_the_account_of_a_process_is_read_from_its_pod(plane, report):
    pod = manifests.pod("worker", "gpuquota", 0, labels={"app.kubernetes.io/component": "worker"})
    pod["spec"]["serviceAccountName"] = "bare"
    plane.add(pod)
    found = report()
    assert "BROKEN   Rights of the worker: gpuquota/bare may not" in found
    assert "ok       Rights of the watcher" in found


def test_a_scheduler_that_does_not_ask(plane, world, report):
    bind(plane, world, "train", asks=False)
    assert "BROKEN   Scheduler: default-scheduler bound its latest GPU pod, vision/train, without" in report()


def test_a_scheduler_that_does_not_run(plane, world, report):
    gated = manifests.pod("gated", "vision")
    gated["spec"]["schedulingGates"] = [{"name": "gpuquota.io/quota"}]
    plane.add(gated, manifests.pod("train", "vision"))
    assert "BROKEN   Scheduler" not in report()
    world.clock.advance(3600)
    assert "default-scheduler has not tried 1 GPU pod (vision/train)" in report()


def test_others_who_bind_or_limit_gpus_are_listed(plane, world, report):
    bind(plane, world, "rogue", asks=False, scheduler="yunikorn")
    bind(plane, world, "wired", asks=True, scheduler="volcano")
    plane.add(manifests.pod("pinned", "vision", node_name="a100-1"))
    plane.add(manifests.node("auto", labels={"karpenter.sh/nodepool": "gpus"}))
    quotas = "/api/v1/namespaces/gpuquota/resourcequotas"
    for name, key in (("gpus", f"requests.{GPU}"), ("cores", "requests.cpu")):
        plane.cluster.create(quotas, {"metadata": {"name": name}, "spec": {"hard": {key: "4"}}})
    found = report()
    plane.cluster.delete(quotas)
    assert "warning  Other schedulers: yunikorn bound 1 GPU pod (vision/rogue)." in found
    assert "ok       Other schedulers: volcano bound" in found
    assert "warning  Other schedulers: Created with nodeName: 1 GPU pod (vision/pinned)." in found
    assert "queueing them: gpuquota/gpus." in found
    assert "warning  Autoscaler:" in found
    assert "0 broken" in found


def test_faults_of_webhooks(plane, report, settings):
    settings.SCHEDULER_NAME, authority = "gpu-scheduler", trustme.CA()
    assert "BROKEN   Webhooks: mutate.gpuquota.io is not registered" in report()
    service = {"service": {"namespace": "gpuquota", "name": "hooks"}, "caBundle": bundle(authority)}
    with tls_server(trustme.CA()) as url:
        register(plane, "mutate", {"url": url, "caBundle": bundle(authority)})
        register(plane, "validate", {"url": f"https://{HOST}:{free_port()}/"}, excluded=None)
        register(plane, "binding", service)
        found = report()
    assert "certificate of mutate.gpuquota.io is not trusted" in found
    assert "validate.gpuquota.io does not answer" in found
    assert "validate.gpuquota.io covers the namespace kube-system" in found
    assert "gpuquota/hooks, which has no ready pod" in found

    metadata = {"name": "hooks", "labels": {"kubernetes.io/service-name": "hooks"}}
    ready = {"metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}]}
    plane.cluster.create("/apis/discovery.k8s.io/v1/namespaces/gpuquota/endpointslices", ready)
    assert "ok       Webhooks: binding.gpuquota.io" in report()


def test_the_cluster_is_checked_with_the_database_down(plane, report):
    def down(*_):
        raise OperationalError("down")

    plane.add(manifests.pod("pinned", "vision", node_name="a100-1"))
    with connection.execute_wrapper(down):
        found = report()
    assert "BROKEN   Database: down" in found
    assert "vision/pinned" in found


def test_wrong_credentials(plane, report, tmp_path):
    assert "BROKEN   Cluster:" in report(kubeconfig=as_user(plane, tmp_path, token="expired"))


def test_pruning_keeps_the_pods_that_the_cluster_has(plane, world, settings):
    settings.KUBECONFIG = str(plane.kubeconfig)
    uid = plane.cluster.create(PODS, manifests.pod("done", "vision"))["metadata"]["uid"]
    world.end(world.running("vision", uid=uid))
    world.end(world.running("vision"))
    world.clock.advance(31 * 86400)
    Ledger.objects.update(watched_at=world.clock.now)
    tasks.prune()
    assert Workload.objects.get().uid == uid


def test_a_real_scheduler_that_cannot_reach_the_extender(plane, report):
    prefix = scheduler_config.url_prefix(f"http://{HOST}:{free_port()}", "hunter2")
    plane.add(manifests.node("a100-1", 8))
    scheduler = plane.start_scheduler(scheduler_config.configuration(prefix, current_snapshot(), dedicated=False))
    try:
        plane.add(manifests.pod("train", "vision"))
        eventually(lambda: scheduler_message(plane.cluster.get(f"{PODS}/train")))
    finally:
        scheduler.kill()
    found = report()
    assert "BROKEN   Scheduler: default-scheduler cannot get an answer from the extender" in found
    assert "hunter2" not in found
