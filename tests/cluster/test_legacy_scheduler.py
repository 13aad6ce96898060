"""kube-scheduler 1.18, configured with a Policy file."""

import json

import pytest

from quotas.sandbox import manifests
from tests.cluster.harness import eventually, scheduler_message

NO_ROOM = "a100 quota of 3 has no room for 2 more"


def gpu_admission_policy(url):
    """As clusters that ran gpu-quota-admission have it: whole nodes, every pod, and the filter verb only."""
    predicates = ["PodFitsHostPorts", "PodFitsResources", "NoDiskConflict", "MatchNodeSelector", "HostName"]
    extender = {
        "urlPrefix": f"{url}/scheduler",
        "apiVersion": "v1beta1",
        "filterVerb": "predicates",
        "enableHttps": False,
        "nodeCacheCapable": False,
    }
    return {
        "kind": "Policy",
        "apiVersion": "v1",
        "predicates": [{"name": name} for name in predicates],
        "extenders": [extender],
        "hardPodAffinitySymmetricWeight": 10,
        "alwaysCheckAllPredicates": False,
    }


def events_of(case, pod):
    """With no preempt verb, 1.18 nominates a node, and its write of the pod's condition may then conflict with that."""
    events = case.plane.cluster.items(f"/api/v1/namespaces/{case.name}/events")
    return [event["message"] for event in events if event["involvedObject"]["name"] == pod]


@pytest.fixture(scope="module")
def kubernetes_version():
    return "1.18"


@pytest.fixture(scope="module")
def scheduler(plane, portal):
    plane.add(manifests.priority_class("high", 1000))
    plane.start_legacy_scheduler(json.dumps(gpu_admission_policy(portal.extender_url)), "gpu-scheduler")
    plane.start_legacy_scheduler(portal.scheduler_config("--legacy"), "default-scheduler")


@pytest.mark.parametrize("name", ["gpu-scheduler", "default-scheduler"], ids=["existing policy", "generated policy"])
def test_quotas_are_enforced_and_waiting_pods_are_woken(case, name):
    case.set_limits(a100=3)
    case.add_nodes("a100-1", "t4-1")
    case.run("first", gpus=2, scheduler=name)
    for pod in ("second", "third"):
        case.submit(pod, gpus=2, scheduler=name)
        eventually(lambda pod=pod: any(f"team {case.name}: {NO_ROOM}" in text for text in events_of(case, pod)))
    case.run("cpu", gpus=0, scheduler=name)
    case.end("first")
    case.await_bound("cpu", "second")
    case.set_limits(a100=4)
    case.await_bound("cpu", "second", "third")
    assert [case.bound()[pod] for pod in ("second", "third")] == ["a100-1", "a100-1"]
    assert "third" in case.woken()


def test_with_the_generated_policy_urgent_pods_evict_only_within_their_quota(case, new_case, portal):
    other = new_case()
    portal.apply({"teams": [case.team(any=2), other.team(any=6)]})
    case.add_nodes("a100-1", "a100-2", "a100-3", gpus=2)
    other.run(*(f"low-{number}" for number in range(6)), node_selector=case.labels)
    case.submit("urgent-1", "urgent-2", "urgent-3", gpus=2, priority_class="high")
    eventually(case.bound)
    eventually(lambda: sum(bool(scheduler_message(pod)) for pod in case.pods().values()), 2)
    assert len(case.bound()) == 1
    assert len([pod for pod in other.pods().values() if "deletionTimestamp" not in pod["metadata"]]) == 4
