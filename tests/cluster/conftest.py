"""Each module gets one control plane and one portal, so that only one runs at a time. Each test gets a `Case`."""

from itertools import count

import pytest
import urllib3

from quotas.kube.webhooks import KINDS, path_of
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.kubelet import Kubelet
from quotas.sandbox.portal import Portal
from tests.cluster.harness import UNGATED, Case

_case_numbers = count(1)


@pytest.fixture(scope="module")
def kubernetes_version():
    return "1.34"


@pytest.fixture(scope="module")
def portal_settings():
    """A module overrides this to give its portal GPUQUOTA_* variables."""
    return {}


@pytest.fixture(scope="module")
def plane(tmp_path_factory, kubernetes_version):
    with ControlPlane(tmp_path_factory.mktemp("plane"), kubernetes_version) as plane, Kubelet(plane.cluster):
        yield plane


@pytest.fixture(scope="module")
def webhook_options():
    """A module overrides this with a list to have the webhooks served."""


@pytest.fixture(scope="module")
def portal(tmp_path_factory, plane, portal_settings, webhook_options):
    with Portal(
        tmp_path_factory.mktemp("portal"), plane.kubeconfig, portal_settings, webhooks=webhook_options
    ) as portal:
        yield portal
        portal.kill()  # an orderly stop waits for the scheduler's idle connections


@pytest.fixture(scope="module")
def scheduler(plane, portal):
    """The default scheduler, with the configuration that `gpuquota scheduler-config` prints."""
    return plane.start_scheduler(portal.scheduler_config())


@pytest.fixture(scope="module")
def token(portal):
    return portal.output("token", "create", "--admin", "tester").strip()


@pytest.fixture
def new_case(plane, portal):
    cases = []

    def make():
        cases.append(Case(plane, portal, f"case{next(_case_numbers)}"))
        return cases[-1]

    yield make
    for case in cases:
        case.clear()


@pytest.fixture
def case(new_case, scheduler):
    return new_case()


@pytest.fixture(scope="module")
def scheduler_of_both_routes(plane, portal):
    """The webhooks skip pods with a label, so that one portal serves both routes."""
    selector = {"objectSelector": {"matchExpressions": [{"key": UNGATED, "operator": "DoesNotExist"}]}}
    for path in (path_of(kind, "gpuquota") for kind in KINDS):
        plane.cluster.patch(path, {"webhooks": [hook | selector for hook in plane.cluster.get(path)["webhooks"]]})
    return plane.start_scheduler(portal.scheduler_config())


@pytest.fixture(params=[{UNGATED: "yes"}, {}], ids=["filter", "gate"])
def route(request):
    """Labels for the test's pods."""
    return request.param


@pytest.fixture
def apply(portal, token):
    """Through the API, which is quicker than starting the command."""

    def apply(**sections):
        document = {"apiVersion": "gpuquota.io/v1", "kind": "Policy", **sections}
        url, headers = f"{portal.url}/api/v1/policy/apply/", {"Authorization": f"Bearer {token}"}
        reply = urllib3.request("POST", url, json=document, headers=headers, timeout=60)
        assert reply.status == 200, reply.data

    return apply
