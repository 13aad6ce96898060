"""Reclaim and gangs on the real scheduler: with pods waiting in the scheduler and at the gate."""

import time

import pytest

from quotas.kube.formats.gang_names import GANG, GANG_SIZE, LABELS
from quotas.sandbox import manifests
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.kubelet import Kubelet
from quotas.sandbox.pod_feed import PodFeed
from tests.cluster.harness import UNGATED, database, eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
GROUPS = "scheduling.x-k8s.io"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controller_manager=True) as plane, Kubelet(plane.cluster):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": GROUPS,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
        plane.cluster.create(CRDS, {"metadata": {"name": f"podgroups.{GROUPS}", "annotations": approval}, "spec": spec})
        yield plane


@pytest.fixture(scope="module")
def webhook_options():
    return []


@pytest.fixture(scope="module")
def scheduler(scheduler_of_both_routes):
    return scheduler_of_both_routes


@pytest.fixture
def owner(case, new_case):
    """`case` borrows, and this team's pods go to the same nodes."""
    owner = new_case()
    owner.labels = case.labels
    yield owner
    case.plane.cluster.delete(f"/apis/apps/v1/namespaces/{case.name}/deployments")


def lending(case, owner, guaranteed, parent_limit=None):
    parent = {"name": f"{case.name}-lab", "quotas": [{"model": "any", "limit": parent_limit}]}
    teams = [case.team(any=None), owner.team() | {"quotas": [{"model": "any", "guaranteed": guaranteed}]}]
    teams = [parent, *(team | {"parent": parent["name"]} for team in teams)]
    return {"settings": {"reclaim": True}, "teams": teams}


def events(case, reason):
    found = case.plane.cluster.items(f"/api/v1/namespaces/{case.name}/events", fieldSelector=f"reason={reason}")
    return {event["involvedObject"]["name"]: event["message"] for event in found}


def reclaims(owner):
    with database(owner.portal) as connection:
        query = "SELECT stage FROM quotas_reclaim WHERE namespace = ?"
        return [stage for (stage,) in connection.execute(query, (owner.name,))]


def ever_bound(feed, route):
    pods = [pod for _, pod in feed.drain()]
    assert any(pod["spec"].get("schedulingGates") for pod in pods) == (UNGATED not in route)
    return {pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")}


@pytest.mark.parametrize("short_of", ["nodes", "quota"])
def test_the_owner_gets_its_gpus_back_from_a_deployment_once(case, owner, apply, route, short_of):
    apply(**lending(case, owner, 2, 8 if short_of == "quota" else None))
    case.add_nodes("a100-1", "a100-2", gpus=4 if short_of == "nodes" else 8)
    case.plane.add(manifests.deployment(case.pod("guest", labels=route), 8))
    eventually(lambda: len(case.bound()), 8)
    before = case.bound().keys()
    with PodFeed(case.plane.cluster) as feed:
        owner.run("owed", gpus=2, labels=route)
        eventually(lambda: len(case.pods()) - len(case.bound()), 2)
        eventually(lambda: reclaims(owner), ["done"])
        time.sleep(1)  # the node is open again, and the search for preemptors runs a few times
        bound = ever_bound(feed, route)
    victims = before - case.bound().keys()
    assert (len(victims), bound - before, set(owner.bound())) == (2, {"owed"}, {"owed"})
    assert (reclaims(owner), reclaims(case)) == (["done"], [])
    told = events(case, "Reclaimed")
    assert told.keys() == victims
    assert all("uses more than its guarantee" in text for text in told.values())


def test_disruption_budgets_and_other_pods_cpu_steer_the_choice(case, owner, apply):
    apply(**lending(case, owner, 1))
    names = ["a100-free", "a100-crowded", "a100-guarded"]
    case.add_nodes(*names, gpus=1, cpu="4")
    for name in names:
        case.run(name, node_selector={"kubernetes.io/hostname": f"{case.name}-{name}"}, labels={"app": name})
    case.run("plain", gpus=0, cpu="3", node_name=f"{case.name}-a100-crowded")
    budget = {"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "a100-guarded"}}}}
    case.plane.cluster.create(
        f"/apis/policy/v1/namespaces/{case.name}/poddisruptionbudgets", {"metadata": {"name": "one"}, **budget}
    )
    owner.run("owed", cpu="2")
    assert set(case.pods()) == {"a100-crowded", "a100-guarded", "plain"}


def test_two_gangs_under_a_limit_of_six_run_four_and_never_three_and_three(case, apply, route):
    apply(teams=[case.team(a100=6)])
    case.add_nodes("a100-1")
    group = {"apiVersion": f"{GROUPS}/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 5}}
    case.plane.add(group | {"metadata": {"name": "blue", "namespace": case.name}})
    labels = {"red": {GANG: "red", GANG_SIZE: "4"}, "blue": {LABELS["PodGroup"]: "blue"}}
    case.submit("launcher", gpus=0, labels=labels["blue"])
    with PodFeed(case.plane.cluster) as feed:
        for index in range(4):
            for colour in labels:
                case.submit(f"{colour}-{index}", labels=labels[colour] | route)
        red, blue = ([f"{colour}-{index}" for index in range(4)] for colour in labels)
        case.await_bound("launcher", *red)
        eventually(lambda: "the total for this pod's gang" in case.recorded("blue-3", "refusal"))
        assert ever_bound(feed, route).isdisjoint(blue)
    for name in red:
        case.end(name)
    case.await_bound("launcher", *blue)
