"""The guard, shared cards, vendors, packing and claims, through the real scheduler."""

import pytest

from quotas.planner.resources import VCUDA_CORE, VCUDA_MEMORY
from quotas.sandbox import manifests
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.kubelet import Kubelet
from tests.cluster.harness import eventually, frozen, processes_of, usage
from tests.placement import dra

GUARD = {"resources": ["nvidia.com/gpu", "amd.com/gpu"], "exempt": {"images": ["*/agent*"]}}
NO_CARD = "no card has enough cores and memory free"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controller_manager=True) as plane, Kubelet(plane.cluster):
        plane.add(dra.device_class(dra.NVIDIA, kind="gpu"))
        yield plane


@pytest.fixture(scope="module")
def scheduler(plane, portal):
    portal.apply({"guard": GUARD})
    return plane.start_scheduler(portal.scheduler_config())


def used(case, token):
    return usage(case.portal, token, case.name)["used"]


def add_nodes(case, *nodes):
    """Pods without GPUs are not woken, and are not held back from a node that the portal has yet to see."""
    case.plane.add(*nodes)
    names = {node["metadata"]["name"] for node in nodes}
    eventually(lambda: names <= case.stored_nodes())


def test_the_guard_keeps_other_pods_off_gpu_nodes(case):
    case.set_limits(any=8)
    add_nodes(case, case.node("a100-1"), case.node("mi300-1", resource="amd.com/gpu"))
    case.refused("web", "kept for pods that ask for nvidia.com/gpu", gpus=0)
    agent = case.pod("agent", 0)
    agent["spec"]["containers"][0]["image"] = "example.com/agent:1"
    case.plane.add(agent, case.pod("train", 1), manifests.daemon_set(case.pod("plugin", 0)))
    eventually(lambda: sorted(name.partition("-")[0] for name in case.bound()), ["agent", "plugin", "plugin", "train"])
    case.plane.cluster.delete(f"/apis/apps/v1/namespaces/{case.name}/daemonsets")
    case.add_nodes("cpu-1", gpus=0)
    eventually(lambda: case.bound().get("web"), "cpu-1")


def test_with_the_portal_silent_cpu_pods_schedule_and_gpu_pods_wait(case):
    case.set_limits(any=8)
    add_nodes(case, case.node("a100-1"))
    with frozen(max(processes_of(case.portal, "--env=DJANGO_SETTINGS_MODULE=portal.scheduler_settings"))):
        case.run("web", gpus=0)
        case.submit("train")
        assert set(case.bound()) == {"web"}
    case.await_bound("web", "train")


def test_the_guard_as_a_taint(case):
    case.add_nodes("a100-1")
    case.portal.apply({"guard": {"method": "taint"}})
    try:
        taints = eventually(lambda: case.plane.cluster.get(f"/api/v1/nodes/{case.name}-a100-1")["spec"].get("taints"))
        assert taints == [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
        case.refused("web", "untolerated taint", gpus=0)
    finally:
        case.portal.apply({"guard": {"method": "filter"}})


def test_three_shares_of_sixty_do_not_go_to_two_cards(case, token):
    case.set_limits(t4=4)
    node = case.node("t4-1", 200, resource=VCUDA_CORE)
    for key in ("capacity", "allocatable"):
        node["status"][key] = node["status"][key] | {VCUDA_MEMORY: "128"}
    add_nodes(case, node)
    sharers = [case.pod(name, 60, resource=VCUDA_CORE) for name in "abc"]
    for pod in sharers:
        pod["spec"]["containers"][0]["resources"]["limits"][VCUDA_MEMORY] = "8"
    case.plane.add(*sharers)
    eventually(lambda: len(case.bound()), 2)
    (left,) = set("abc") - set(case.bound())
    case.await_reason(left, NO_CARD)
    assert used(case, token)["t4"] == 1.2
    case.end(min(case.bound()))
    eventually(lambda: left in case.bound())


@pytest.mark.parametrize(
    ("resource", "labels", "fitting"),
    [
        ("nvidia.com/mig-3g.20gb", {}, 2),
        ("nvidia.com/gpu", {"nvidia.com/gpu.product": "card-SHARED", "nvidia.com/gpu.replicas": "4"}, 4),
        ("amd.com/dpx_nps1", {"amd.com/gpu.product-name": "card"}, 2),
        ("habana.ai/gaudi", {"habana.ai/product.name": "card"}, 1),
    ],
)
def test_one_gpu_of_quota_holds_as_many_slices_as_make_a_card(case, resource, labels, fitting):
    case.set_limits(card=1)
    node = case.node("card-1", 8, resource=resource)
    node["metadata"]["labels"] |= labels
    add_nodes(case, node)
    case.run(*(f"pod-{number}" for number in range(fitting)), resource=resource)
    case.refused("more", "card quota of 1 has no room", resource=resource)


def test_a_burst_of_small_pods_leaves_whole_nodes_free(case):
    case.set_limits(any=32)
    add_nodes(case, *(case.node(f"a100-{number}") for number in range(4)))
    case.run(*(f"pod-{number}" for number in range(8)), cpu="4")
    assert len(set(case.bound().values())) == 1


def test_claims_count_once_each_against_the_same_quota(case, token):
    def claiming(name, **source):
        pod = case.pod(name, 0)
        pod["spec"]["resourceClaims"] = [{"name": "gpu", **source}]
        return pod

    case.set_limits(**{"NVIDIA-H100": 3})
    case.plane.add(
        dra.resource_slice(f"{case.name}-big", *[dra.device("NVIDIA H100")] * 8),
        dra.resource_slice(f"{case.name}-small", *[dra.device("Tesla T4")] * 8),
        dra.claim("shared", case.name, count=2),
        dra.claim_template("own", case.name),
    )
    add_nodes(case, case.node("big", 0), case.node("small", 0))
    case.plane.add(*(claiming(name, resourceClaimName="shared") for name in ("a", "b")))
    case.await_bound("a", "b")
    case.plane.add(claiming("c", resourceClaimTemplateName="own"))
    case.await_bound("a", "b", "c")
    case.plane.add(claiming("d", resourceClaimTemplateName="own"))
    case.await_reason("d", "NVIDIA-H100 quota of 3 has no room for 1 more")
    assert set(case.bound().values()) == {"big"}
    case.end("a")
    eventually(lambda: case.recorded("a", "state"), "ended")
    assert used(case, token)["NVIDIA-H100"] == 3
    case.end("b")
    case.await_bound("c", "d")
    assert [case.recorded(name, "bypassed") for name in "abcd"] == [0] * 4
