"""crane's shipped policy, from a real Prometheus through the real scheduler."""

import pytest
import urllib3
import yaml

from tests.cluster.harness import Case, eventually
from tests.load import servers
from tests.load.policies import CRANE

ADDRESSES = {"a100-cool": "127.0.0.11", "a100-warm": "127.0.0.12", "a100-swamped": "127.0.0.13"}
METRICS = [metric["name"] for metric in CRANE["syncPolicy"]]
REFUSAL = "gpuquota: load mem_usage_avg_5m is too high"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with servers.prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture(scope="module")
def portal_settings(prometheus):
    return {"GPUQUOTA_PROMETHEUS_URL": prometheus.url, "GPUQUOTA_LOAD_CONFIGMAP": "dynamic-scheduler-policy"}


@pytest.fixture(scope="module")
def case(plane, portal, prometheus, token):
    """One for the module, since the shipped periods allow only one reading."""
    case = Case(plane, portal, "load")
    for name, address in ADDRESSES.items():
        node = case.node(name)
        node["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
        plane.add(node)
    export(prometheus, swamped=66)
    eventually(lambda: node_load(portal, token)["count"], len(ADDRESSES))
    portal.apply({"teams": [case.team(any=8)], "load": CRANE})
    plane.start_scheduler(portal.scheduler_config())
    eventually(lambda: {metric["nodes"] for metric in node_load(portal, token)["metrics"]}, {len(ADDRESSES)})
    return case


def export(prometheus, swamped):
    """The swamped node is idle by every other measure, so only the limit can keep pods off it."""
    percents = {
        "a100-cool": dict.fromkeys(METRICS, 10),
        "a100-warm": dict.fromkeys(METRICS, 64),
        "a100-swamped": dict.fromkeys(METRICS, 0) | {"mem_usage_avg_5m": swamped},
    }
    prometheus.export(
        *(
            f'{metric}{{instance="{ADDRESSES[node]}:9100"}} {percent}'
            for node, values in percents.items()
            for metric, percent in values.items()
        )
    )


def node_load(portal, token):
    headers = {"Authorization": f"Bearer {token}"}
    return urllib3.request("GET", f"{portal.url}/api/v1/node-load/", headers=headers, timeout=30).json()


def only_on(node):
    return {"node_selector": {"kubernetes.io/hostname": f"load-{node}"}}


def test_the_cooler_node_is_preferred_and_its_bindings_make_it_hot(case, token):
    # By requests alone, the scheduler would now choose either of the other nodes.
    case.run("ballast", gpus=0, cpu="24", memory="192Gi", **only_on("a100-cool"))
    case.run("plain", gpus=0, cpu="1")
    case.run("trainer", cpu="1")
    assert case.bound() == dict.fromkeys(("ballast", "plain", "trainer"), "a100-cool")
    case.run("fourth", "fifth", gpus=0, **only_on("a100-cool"))
    eventually(
        lambda: [node["hot_value"] > 0 for node in node_load(case.portal, token)["results"]], [True, False, False]
    )


def test_an_overloaded_node_takes_only_daemon_set_pods(case):
    case.refused("web", REFUSAL, gpus=0, **only_on("a100-swamped"))
    case.refused("job", REFUSAL, **only_on("a100-swamped"))
    agent = case.pod("agent", 0, **only_on("a100-swamped"))
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "made-up", "controller": True}
    agent["metadata"]["ownerReferences"] = [owner]
    case.plane.add(agent)
    eventually(lambda: case.bound().get("agent"), "a100-swamped")
    assert not case.bound().keys() & {"web", "job"}
    case.end("web")
    case.end("job")


def test_the_policy_is_published_in_cranes_format(case):
    def published():
        found = case.plane.cluster.find("/api/v1/namespaces/gpuquota/configmaps/dynamic-scheduler-policy")
        return found and yaml.safe_load(found["data"]["policy.yaml"])["spec"]

    eventually(published, CRANE)


def test_a_waiting_gpu_pod_starts_when_the_load_falls(case, prometheus):
    case.portal.apply({"load": {"syncPolicy": [{"name": name, "period": "1s"} for name in METRICS]}})
    case.refused("patient", REFUSAL, **only_on("a100-swamped"))
    export(prometheus, swamped=65)
    eventually(lambda: case.bound().get("patient"), "a100-swamped")
    assert case.portal.complaints() == []
