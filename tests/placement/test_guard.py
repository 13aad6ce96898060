import pytest
import yaml

from quotas.kube.formats import scheduler_config
from quotas.ledger import admission
from quotas.ledger.state import current_snapshot
from tests.world import GPU, team

GUARD = {
    "resources": ["nvidia.com/*", "example.com/fpga"],
    "exempt": {"namespaces": ["monitor*"], "serviceAccounts": ["apps/backup"], "images": ["*/node-agent:*"]},
    "deny": {"namespaces": ["monitoring-dev"], "images": ["*/miner*"]},
}
EVERYWHERE = ["a100-1", "cpu-1", "fpga-1"]


@pytest.fixture
def world(world):
    world.start(team("apps", any=8), nodes=["a100-1"], guard=GUARD)
    world.add_nodes("cpu-1", allocatable={GPU: 0})
    world.add_nodes("fpga-1", allocatable={"example.com/fpga": 1})
    return world


@pytest.mark.parametrize(
    ("namespace", "facts", "passed"),
    [
        ("apps", {}, ["cpu-1"]),
        ("apps", {"requests": {"example.com/fpga": 1}}, ["cpu-1", "fpga-1"]),
        ("apps", {"is_daemon": True}, EVERYWHERE),
        ("monitoring", {}, EVERYWHERE),
        ("apps", {"service_account": "backup"}, EVERYWHERE),
        ("other", {"service_account": "backup"}, ["cpu-1"]),
        ("apps", {"images": ("web", "example.com/node-agent:1")}, EVERYWHERE),
        ("kube-amd-gpu", {}, EVERYWHERE),
        ("kube-system", {"images": ("example.com/nvidia/k8s-device-plugin:v1",)}, EVERYWHERE),
        ("monitoring-dev", {}, ["cpu-1"]),
        ("apps", {"is_daemon": True, "images": ("example.com/miner",)}, ["cpu-1"]),
    ],
)
def test_who_gets_onto_a_guarded_node(world, namespace, facts, passed):
    pod = world.pod(namespace, **{"requests": {}} | facts)
    assert sorted(world.filter(pod).passed) == passed
    assert sorted(admission.approve_preemption(pod, {node: ["victim"] for node in EVERYWHERE})) == passed


def test_the_refusal_names_the_resource(world):
    refusal = world.filter(world.pod("apps", requests={}), ["a100-1"]).refusal
    assert refusal.text == "gpuquota: kept for pods that ask for nvidia.com/gpu"


def test_a_slice_is_a_gpu_and_a_gpu_is_no_fpga(world):
    world.apply(guard={"resources": [GPU, "example.com/fpga"]})
    world.add_nodes("a100-mixed", allocatable={GPU: 1, "nvidia.com/mig-1g.5gb": 7})
    world.add_nodes("amd-1", allocatable={"amd.com/gpu": 1, "example.com/fpga": 1})
    assert world.filter(world.pod("apps", requests={"nvidia.com/mig-1g.5gb": 1})).passed == ["a100-mixed"]
    assert world.filter(world.pod("apps", requests={"amd.com/gpu": 1})).passed == []


@pytest.mark.parametrize("change", [{"settings": {"mode": "observe"}}, {"guard": {"method": "taint"}}])
def test_the_filter_lets_all_on_when_it_is_not_in_force(world, change):
    world.apply(**change)
    assert world.filter(world.pod("apps", requests={})).passed == EVERYWHERE


def test_the_default_exemptions_can_be_turned_off(world):
    world.apply(guard={"exempt": {"daemonSets": False, "vendors": False}})
    assert world.filter(world.pod("kube-amd-gpu", requests={}, is_daemon=True)).passed == ["cpu-1"]


def test_other_pods_are_asked_about_only_while_the_policy_needs_them(world):
    def entries(**options):
        text = scheduler_config.configuration("http://portal/scheduler", current_snapshot(), **options)
        return [(e["filterVerb"], e["ignorable"], "managedResources" in e) for e in yaml.safe_load(text)["extenders"]]

    assert entries(dedicated=False) == [("screen", True, False), ("predicates", False, True)]
    assert entries(dedicated=True) == [("predicates", False, False)]
    world.apply(prune=True)
    assert entries(dedicated=False) == [("predicates", False, True)]
