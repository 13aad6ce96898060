"""Tolerations, topology, run time and gates, as they are read from a pod."""

import msgspec
import pytest
from django.test import RequestFactory

from quotas.kube.formats.objects import VOLCANO_GATE, NodeObject, PodObject
from quotas.kube.formats.wishes import HOSTNAME, MAX_RUN_SECONDS, MAX_TOLERATIONS
from quotas.planner.gate import GATE
from quotas.sandbox import manifests
from scheduler_api.webhooks import mutate
from tests.world import team

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
APP = {"labelSelector": {"matchLabels": {"app": "a"}}}


def manifest(annotations=None, labels=None, gpus=1, status=None, **spec):
    made = manifests.pod("p", "ns", gpus, labels={"app": "a"} | (labels or {}))
    made["metadata"]["annotations"] = annotations
    return made | {"spec": made["spec"] | spec, "status": status}


def pod(*args, **options):
    return msgspec.json.decode(msgspec.json.encode(manifest(*args, **options)), type=PodObject).facts()


def affinity(term, kind="podAffinity"):
    return {kind: {REQUIRED: [{"topologyKey": "rack", **term}]}}


def test_tolerations_are_kept_only_for_a_gpu_pod():
    given = [{"key": "a\0", "operator": "Exists", "value": "", "tolerationSeconds": 3}]
    assert pod(tolerations=given).tolerations == ({"key": "a\N{REPLACEMENT CHARACTER}", "operator": "Exists"},)
    assert pod(tolerations=given, nodeName="n").tolerations == pod(tolerations=given).tolerations
    assert pod(tolerations=given, gpus=0).tolerations == ()
    assert pod(tolerations=given * (MAX_TOLERATIONS + 1)).tolerations == ({"operator": "Exists"},)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"gpuquota.io/same": "a.io/b", "kueue.x-k8s.io/podset-required-topology": "c"}, ("a.io/b", "")),
        ({"kueue.x-k8s.io/podset-required-topology": "c", "gpuquota.io/prefer-same": "d"}, ("c", "d")),
        ({"kueue.x-k8s.io/podset-preferred-topology": "e", "gpuquota.io/same": "no key"}, ("rack", "e")),
    ],
)
def test_an_annotation_outranks_an_affinity(annotations, expected):
    found = pod(annotations, affinity=affinity(APP))
    assert (found.same, found.prefer_same) == expected


@pytest.mark.parametrize(
    ("term", "key"),
    [
        (APP, "rack"),
        ({"labelSelector": {}}, "rack"),
        ({}, ""),
        ({"labelSelector": {"matchLabels": {"app": "b"}}}, ""),
        ({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}, "rack"),
        ({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["a"]}]}}, ""),
        (APP | {"mismatchLabelKeys": ["app"]}, ""),
        (APP | {"namespaces": ["other"]}, ""),
        (APP | {"namespaces": ["other", "ns"]}, "rack"),
        (APP | {"namespaces": ["other"], "namespaceSelector": {}}, "rack"),
        (APP | {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ns"}}}, "rack"),
        (APP | {"namespaceSelector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}}, ""),
    ],
)
def test_only_a_term_that_selects_the_pod_itself_counts(term, key):
    together, spread = pod(affinity=affinity(term)), pod(affinity=affinity(term, "podAntiAffinity"))
    assert (together.same, together.apart, spread.same, spread.apart) == (key, "", "", key)


def test_a_constraint_on_each_job_of_a_job_set_does_not_bind_the_whole_set():
    labels = {"jobset.sigs.k8s.io/jobset-name": "s", "jobset.sigs.k8s.io/job-key": "k"}
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    to_its_job = affinity({"labelSelector": {"matchLabels": labels}})
    own_gang = {"gpuquota.io/gang": "g", "gpuquota.io/gang-size": "4"}
    assert pod({}, labels, affinity=to_its_job).same == ""
    assert pod(exclusive, labels | own_gang, affinity=to_its_job).same == ""
    assert pod(exclusive, labels).same == "rack"


@pytest.mark.parametrize(("port", "apart"), [({"hostPort": 80}, HOSTNAME), ({"containerPort": 80}, "")])
def test_a_host_port_keeps_members_on_different_nodes(port, apart):
    assert pod(containers=[manifest()["spec"]["containers"][0] | {"ports": [port]}]).apart == apart


@pytest.mark.parametrize(
    ("text", "deadline", "seconds"),
    [("60", None, 60), ("60", 30, 30), ("60", 90, 60), ("1h", 90, 90), ("0", None, None), (str(2**31), 2**31, None)],
)
def test_the_longest_run_is_the_lesser_of_those_that_are_valid(text, deadline, seconds):
    assert pod({MAX_RUN_SECONDS: text}, activeDeadlineSeconds=deadline).max_run_seconds == seconds


@pytest.mark.parametrize(("seconds", "key", "warned"), [("60", "rack", 0), ("1h", "a b", 2)])
def test_the_webhook_warns_of_annotations_that_it_ignores(world, seconds, key, warned):
    world.start(team("ns"))
    given = manifest({MAX_RUN_SECONDS: seconds, "gpuquota.io/same": key})
    review = {"request": {"uid": "u", "namespace": "ns", "object": given}}
    reply = msgspec.json.decode(mutate(RequestFactory().post("/", review, "application/json")).content)
    assert sum("is ignored" in text for text in reply["response"].get("warnings", ())) == warned


def test_preemption_and_success():
    found = pod(preemptionPolicy="Never", status={"nominatedNodeName": "n", "phase": "Succeeded"})
    assert (found.never_preempts, found.nominated_node, found.succeeded) == (True, "n", True)
    found = pod(preemptionPolicy="PreemptLowerPriority", status={"phase": "Failed"})
    assert (found.never_preempts, found.nominated_node, found.succeeded) == (False, "", False)


@pytest.mark.parametrize(
    ("gates", "gated"),
    [([GATE], True), ([VOLCANO_GATE, GATE], True), ([VOLCANO_GATE], False), ([GATE, VOLCANO_GATE, "other"], False)],
)
def test_our_gate_goes_last_but_for_volcanos(gates, gated):
    assert pod(schedulingGates=[{"name": name} for name in gates]).gated == gated


@pytest.mark.parametrize(("allocatable", "slots"), [({"pods": "110"}, 110), ({"pods": "1T"}, 2**31 - 1), ({}, 0)])
def test_a_nodes_pod_slots(allocatable, slots):
    assert msgspec.convert({"metadata": {}, "status": {"allocatable": allocatable}}, NodeObject).row().max_pods == slots
