"""The admission webhooks, as the API server calls them."""

import base64
import json

import pytest

from quotas.kube.formats.webhooks import path_secret
from quotas.ledger.models.workloads import Workload
from quotas.planner.gate import GATE
from scheduler_api import webhooks
from tests.world import GPU

VERBS = ["mutate", "validate", "binding"]


@pytest.fixture(autouse=True)
def webhook_server(scheduler_api, settings):
    settings.ROOT_URLCONF = "scheduler_api.webhooks"


def pod(gpus=1, **spec):
    containers = [{"resources": {"limits": {GPU: str(gpus)}}}]
    return {"metadata": {"name": "train", "uid": "uid"}, "spec": {"containers": containers, **spec}}


def review(item, **request):
    return json.dumps({"request": {"uid": "call", "namespace": "vision", "object": item, **request}})


def post(client, verb, body):
    return client.post(f"/webhooks/{verb}", body, content_type="application/json")


def ask(client, verb, item, **request):
    return post(client, verb, review(item, **request)).json()["response"]


def test_a_pod_is_gated_and_routed_once(client, cluster, settings):
    settings.SCHEDULER_NAME = "gpu-scheduler"
    patch = json.loads(base64.b64decode(ask(client, "mutate", pod(schedulingGates=[{"name": "other"}]))["patch"]))
    changed = {step["path"].removeprefix("/spec/"): step["value"] for step in patch}
    assert changed == {"schedulerName": "gpu-scheduler", "schedulingGates": [{"name": "other"}, {"name": GATE}]}
    assert "patch" not in ask(client, "mutate", pod(**changed))


@pytest.mark.parametrize(("gpus", "allowed"), [(2, True), (3, False)])
def test_a_dry_run_is_answered_and_stores_nothing(client, cluster, gpus, allowed):
    assert ask(client, "validate", pod(gpus, nodeName="a100-1"), dryRun=True)["allowed"] == allowed
    assert not Workload.objects.exists()


@pytest.mark.parametrize(("node", "allowed"), [("a100-1", True), ("t4-1", False)])
def test_a_binding_is_judged_by_the_stored_pod(client, cluster, node, allowed):
    ask(client, f"validate/{path_secret()}", pod())
    binding = {"metadata": pod()["metadata"], "target": {"name": node}}
    assert ask(client, "binding", binding)["allowed"] == allowed


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"{}", b"[" * 100_000, review(None), review({"metadata": 1})], ids=range(6)
)
def test_a_broken_body_is_a_bad_request(client, verb, body):
    assert post(client, verb, body).status_code == 400


def test_a_body_over_the_limit_is_a_bad_request(client, cluster):
    body = review(pod()).ljust(webhooks.MAX_BODY_BYTES)
    assert post(client, "mutate", body).status_code == 200
    answer = post(client, "mutate", body + " ")
    assert (answer.status_code, "over 8 MiB" in answer.json()["error"]) == (400, True)


@pytest.mark.parametrize("verb", VERBS)
def test_the_way_out_passes_every_pod_without_the_database(client, settings, verb):
    settings.LET_ALL_THROUGH = True
    assert ask(client, verb, pod(100, nodeName="a100-1")) == {"uid": "call", "allowed": True}
    assert client.get("/readyz").status_code == 200
