"""The watcher through outages, and holds that come to nothing."""

import time

import pytest
import urllib3

from tests.cluster.harness import eventually, frozen_watcher, usage, wrong_credentials

HOLD_SECONDS = 2
NO_ROOM = "has no room for 1 more"


@pytest.fixture(scope="module")
def portal_settings():
    return {"GPUQUOTA_HOLD_SECONDS": str(HOLD_SECONDS)}


def ask_filter(case, name):
    """Ask as a scheduler would, for a pod that no scheduler binds."""
    arguments = {"Pod": case.get(name), "NodeNames": [f"{case.name}-a100-1"]}
    url = f"{case.portal.extender_url}/scheduler/predicates"
    return urllib3.request("POST", url, json=arguments, timeout=30).json()["NodeNames"]


@pytest.fixture
def full(case):
    """A team whose one GPU is in use, with a pod in the queue."""
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.run("running")
    case.refused("waiting", NO_ROOM)
    eventually(lambda: case.recorded("running", "state"), "running")
    return case


def test_a_hold_without_a_binding_expires_but_only_under_a_watcher(case, portal, token):
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.submit("abandoned", scheduler="crashed")
    eventually(lambda: case.recorded("abandoned", "state"), "waiting")
    eventually(lambda: ask_filter(case, "abandoned"))
    with frozen_watcher(portal):
        assert ask_filter(case, "abandoned")
        time.sleep(HOLD_SECONDS + 0.5)
        case.refused("next", NO_ROOM)
    case.await_bound("next")
    assert case.recorded("abandoned", "state") == "waiting"

    late = {"metadata": {"name": "abandoned"}, "target": {"kind": "Node", "name": f"{case.name}-a100-1"}}
    case.plane.cluster.create(f"{case.pods_path}/abandoned/binding", late)
    eventually(lambda: usage(portal, token, case.name)["quotas"][0]["running"], 2)
    assert case.recorded("abandoned", "bypassed")


def test_a_standby_takes_over_and_repairs_what_a_stuck_watcher_missed(full, portal):
    with frozen_watcher(portal):
        standby = portal.spawn("watch")
        full.end("running")
        full.submit("running", scheduler="absent")  # the name lives on; its quota must not
        full.await_bound("waiting")
    eventually(lambda: "leads now; standing by" in portal.log.read_text())
    standby.terminate()
    assert standby.wait(60) == 0
    full.refused("last", NO_ROOM)
    full.end("waiting")
    full.await_bound("last")


def test_a_restarted_api_server_and_a_401_are_not_an_empty_cluster(full, plane, portal, token):
    def health():
        return urllib3.request("GET", f"{portal.url}/healthz", timeout=30).json()["status"]

    def refusals():
        return sum("Watching failed" in line and ": 401 " in line for line in portal.complaints())

    full.submit("probe", scheduler="absent")
    eventually(health, "ok")
    with wrong_credentials(plane.kubeconfig):
        plane.restart_apiserver()
        eventually(refusals)
        eventually(health, "degraded")
        assert usage(portal, token, full.name)["used"] == {"a100": 1, "any": 1}
        assert not ask_filter(full, "probe")
        full.submit("direct", node_name=f"{full.name}-a100-1")
    eventually(lambda: usage(portal, token, full.name)["used"], {"a100": 2, "any": 2})
    assert set(full.bound()) == {"running", "direct"}
    full.end("running")
    full.end("direct")
    full.await_bound("waiting")
