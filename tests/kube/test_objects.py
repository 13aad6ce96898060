"""Reading pods, nodes and namespaces."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from quotas.kube.formats.objects import NamespaceObject, NodeObject, PodObject
from quotas.planner.selectors import terms_allow
from tests.world import GPU

NOON, LATER = "2030-01-01T12:00:00Z", "2030-01-01T13:00:00Z"


def decode(kind, **parts):
    return msgspec.json.decode(json.dumps(parts), type=kind)


def pod(metadata=None, status=None, **spec):
    metadata = {"uid": "u", "namespace": "vision", "name": "p", **(metadata or {})}
    return decode(PodObject, metadata=metadata, spec=spec, status=status).facts()


def container(gpus):
    return {"resources": {"limits": {GPU: str(gpus), "cpu": "500m"}}}


def sidecar(gpus):
    return container(gpus) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("main", "init", "overhead", "gpus"),
    [
        ([1, 2], [], 0, 3),
        ([1, 2], [container(2), container(2)], 0, 3),
        ([1], [container(4), container(2)], 0, 4),
        ([2], [sidecar(1), sidecar(1)], 0, 4),
        ([1], [sidecar(1), container(4)], 0, 5),
        ([1], [container(4), sidecar(1)], 0, 4),
        ([1], [container(4)], 1, 5),
        ([0], [], 0, 0),
    ],
)
def test_demand_follows_kubernetes(main, init, overhead, gpus):
    facts = pod(containers=[container(n) for n in main], initContainers=init, overhead={GPU: overhead})
    assert facts.requests == ({GPU: gpus} if gpus else {})


def test_each_resource_has_its_own_peak_and_a_request_beats_a_limit():
    main = {"resources": {"requests": {GPU: "1"}, "limits": {GPU: "9", "a.io/x": "3"}}}
    assert pod(containers=[main], initContainers=[container(2)]).requests == {GPU: 2, "a.io/x": 3}


def test_nulls_and_unknown_fields_are_harmless():
    nothing = dict.fromkeys(["initContainers", "overhead", "priority", "nodeSelector", "affinity", "volumes"])
    containers = [{}, {"resources": None}, {"resources": {"limits": None}}]
    assert pod({"labels": None, "creationTimestamp": None}, containers=containers, future=[1], **nothing) == pod()


def affinity(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values or None}]}


NODES = {"a": {"zone": "x", "mem": "16"}, "b": {"zone": "y", "mem": "80"}, "c": {"mem": "1_000"}}


@pytest.mark.parametrize(
    ("selector", "terms", "allowed"),
    [
        ({}, [], "abc"),
        ({"zone": "x"}, [], "a"),
        ({}, [term("zone", "In", "x", "y")], "ab"),
        ({}, [term("zone", "NotIn", "x")], "bc"),
        ({}, [term("zone", "Exists")], "ab"),
        ({}, [term("zone", "DoesNotExist")], "c"),
        ({}, [term("mem", "Gt", "16")], "b"),
        ({}, [term("mem", "Lt", "80")], "a"),
        ({}, [term("mem", "Gt", "many"), term("mem", "Gt"), term("mem", "Like", "16"), {}], ""),
        ({}, [term("metadata.name", "In", "c", kind="matchFields"), term("zone", "In", "x")], "ac"),
        ({}, [term("metadata.name", "NotIn", "a", kind="matchFields") | term("zone", "Exists")], "b"),
        ({"zone": "y"}, [term("mem", "Exists"), term("zone", "In", "x")], "b"),
    ],
)
def test_node_terms(selector, terms, allowed):
    node_terms = pod(nodeSelector=selector, affinity=affinity(*terms)).node_terms
    assert "".join(name for name, labels in NODES.items() if terms_allow(node_terms, name, labels)) == allowed


def test_a_long_selector_is_not_multiplied_by_many_terms():
    facts = pod(nodeSelector={f"k{n}": "v" for n in range(200)}, affinity=affinity(*[term("k", "Exists")] * 200))
    assert [len(requirements) for requirements in facts.node_terms] == [200]


@pytest.mark.parametrize(
    ("parts", "slow"),
    [
        ({"volumes": [{"emptyDir": {}}]}, False),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}, True),
        ({"volumes": [{"ephemeral": {}}]}, True),
        ({"resourceClaims": [{"name": "c"}]}, True),
        ({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}, True),
        ({"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}}, True),
    ],
)
def test_pods_that_may_bind_slowly(parts, slow):
    assert pod(**parts).binds_slowly is slow


@pytest.mark.parametrize(
    ("owners", "owner"),
    [
        ([], ("", "")),
        ([{"kind": "Other", "name": "o"}, {"kind": "Job", "name": "j", "controller": True}], ("Job", "j")),
        ([{"kind": "ReplicaSet", "name": "web-abc"}], ("Deployment", "web")),
        ([{"kind": "ReplicaSet", "name": "web"}], ("ReplicaSet", "web")),
    ],
)
def test_owner(owners, owner):
    facts = pod({"ownerReferences": owners, "labels": {"pod-template-hash": "abc"}})
    assert (facts.owner_kind, facts.owner_name) == owner


@pytest.mark.parametrize(("phase", "over"), [("Succeeded", True), ("Failed", True), ("Running", False), ("", False)])
def test_a_pod_ends_with_its_last_container(phase, over):
    ends = [{"state": {"terminated": {"finishedAt": moment}}} for moment in (LATER, None, NOON)]
    facts = pod(status={"phase": phase, "containerStatuses": [*ends, {}]})
    assert (facts.over, facts.ended_at) == (over, datetime.fromisoformat(LATER) if over else None)


@pytest.mark.parametrize(("scheduled", "bound"), [(LATER, LATER), ("2001-01-01T00:00:00Z", NOON), (None, NOON)])
def test_a_pod_is_never_bound_before_it_was_created(scheduled, bound):
    condition = {"type": "PodScheduled", "status": "True", "lastTransitionTime": scheduled}
    assert pod({"creationTimestamp": NOON}, {"conditions": [condition]}).bound_at == datetime.fromisoformat(bound)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2030-01-01T14:00:00+02:00", datetime(2030, 1, 1, 12, tzinfo=UTC)),
        ("0000-01-01T00:00:00Z", None),
        ("10000-01-01T00:00:00Z", None),
        ("9999-12-31T23:59:59-01:00", None),
        ("2030-01-01T12:00:00", None),
    ],
)
def test_odd_times(text, moment):
    assert pod({"deletionTimestamp": text}).deadline == moment


def test_whatever_an_author_writes_can_be_stored(world):
    odd = "\0" + "x" * 10_000
    facts = pod(
        {"labels": {"gpuquota.io/user": odd}, "ownerReferences": [{"kind": odd, "name": odd}]},
        {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": odd}]},
        containers=[container("1e30"), {"resources": {"limits": {f"a/{odd}": "1"}}}],
        schedulerName=odd,
        nodeName=odd,
        priority=-(2**31),
        nodeSelector={odd: odd},
        affinity=affinity(term(odd, odd, odd)),
    )
    assert "\\x00" not in repr(facts)
    assert (len(facts.message), facts.unschedulable) == (4000, True)
    world.start()
    assert world.row(world.see(facts)).state == "running"


def test_a_node():
    taints = [{"key": "k", "effect": "NoExecute", "timeAdded": None}]
    row = decode(
        NodeObject,
        metadata={"name": "n", "annotations": {"gpuquota.io/taints": "a:NoSchedule,k:NoExecute"}},
        spec={"taints": taints},
        status={"allocatable": {GPU: "1k", "cpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]},
    ).row()
    assert (row.allocatable, row.ready, row.taints) == ({GPU: 1000}, True, taints)
    assert row.owned_taints == ["a:NoSchedule", "k:NoExecute"]
    bare = decode(NodeObject, metadata={"name": "n"}).row()
    assert (bare.labels, bare.allocatable, bare.ready, bare.owned_taints) == ({}, {}, False, [])


def test_a_namespace():
    row = decode(NamespaceObject, metadata={"name": "n", "labels": {"a": "b"}, "deletionTimestamp": NOON}).row()
    assert (row.name, row.labels, row.terminating) == ("n", {"a": "b"}, True)
