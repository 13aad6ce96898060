"""`gpuquota up` with an extender token: starting, crashing and stopping."""

import os
import signal
from pathlib import Path

import pytest
import urllib3

from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import answers
from tests.cluster.harness import eventually, processes_of, renamed, scheduler_message, wrong_credentials

TOKEN = "s3cret:with/@odd%characters"
NO_ROOM = "has no room for 1 more"


@pytest.fixture(scope="module")
def portal(tmp_path_factory, plane):
    """Not yet started."""
    portal = Portal(tmp_path_factory.mktemp("portal"), plane.kubeconfig, {"GPUQUOTA_EXTENDER_TOKEN": TOKEN})
    yield portal
    portal.kill()


@pytest.fixture
def up(portal):
    if not processes_of(portal, "up"):
        portal.start()
    (pid,) = processes_of(portal, "up")
    return pid


def test_gpu_pods_wait_until_the_first_complete_list(case, plane, portal):
    case.set_limits(a100=2)
    case.add_nodes("a100-1")
    case.run("earlier", node_name=f"{case.name}-a100-1")
    with wrong_credentials(plane.kubeconfig):
        portal.spawn("up", f"--port={portal.port}", f"--extender-port={portal.extender_port}")
        eventually(lambda: answers(f"{portal.extender_url}/healthz"))
        for name in ("first", "second"):
            case.refused(name, "gpuquota: still reading the cluster's pods")
        assert urllib3.request("GET", f"{portal.extender_url}/readyz", retries=False).status == 503
    case.await_bound("earlier", "first")
    case.await_reason("second", NO_ROOM)
    assert not case.recorded("earlier", "bypassed")


@pytest.mark.usefixtures("up")
def test_a_dedicated_scheduler_enforces_with_the_token_and_binds_nothing_without(case, plane, portal):
    config = portal.scheduler_config("--dedicated")
    plane.start_scheduler(config)
    plane.start_scheduler(renamed(config.replace("s3cret", "guess"), "impostor"))
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.refused("uninvited", "401", scheduler="impostor")
    case.run("first", scheduler="gpu-scheduler")
    case.refused("second", NO_ROOM, scheduler="gpu-scheduler")


@pytest.mark.usefixtures("up")
def test_crashed_processes_are_started_again(case, portal):
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.run("first")
    case.refused("second", NO_ROOM)
    # Only the parents die, so what they forked must not be left holding a port or the queue.
    crashed = set(processes_of(portal)) - set(processes_of(portal, "up"))
    for pid in children_of(*processes_of(portal, "up")):
        os.kill(pid, signal.SIGKILL)
    case.end("first")
    case.await_bound("second")
    eventually(lambda: answers(f"{portal.url}/readyz"))
    case.set_limits(a100=7)
    quota = f"/api/v1/namespaces/{case.name}/configmaps/gpu-quota"
    eventually(lambda: "limit: 7" in str(case.plane.cluster.find(quota)))
    eventually(lambda: crashed & set(processes_of(portal)), set())


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_sigterm_stops_every_child_and_only_gpu_pods_wait_meanwhile(case, portal, up):
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    assert len(children_of(up)) == 4
    os.kill(up, signal.SIGTERM)
    eventually(lambda: processes_of(portal), [])

    case.refused("gpu", "connection refused")
    case.run("cpu", gpus=0)
    assert "s3cret" not in scheduler_message(case.get("gpu"))
    portal.start()
    case.await_bound("cpu", "gpu")
