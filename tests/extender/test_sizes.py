"""Bodies that are within their size and hold far too many items."""

import json

import pytest

from quotas.ledger.models.workloads import Workload
from quotas.planner.amounts import parse_quantity
from tests.extender.wire import NODES, answer, by_name, pod, post, whole
from tests.memory import peak_of

MIB = 2**20
POD = json.dumps(pod()).encode()


def many(item, size=2 * MIB):
    return b",".join([item] * (size // (len(item) + 1)))


def call(text):
    return b'{"Pod":' + POD + b"," + text + b"}"


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        (
            "filter",
            lambda: b'{"NodeNames":["n"],"Pod":{"metadata":{},"spec":{"containers":[%s]}}}' % many(b"{}", 10 * MIB),
            "Pod: 3,495,253 values, counted by their commas, are more than the limit of 3,145,728",
        ),
        ("filter", lambda: call(b'"NodeNames":[%s]' % many(b'"ab"')), "NodeNames: 419,430 nodes are more than"),
        (
            "prioritize",
            lambda: call(b'"Nodes":{"items":[%s]}' % many(b'{"metadata":{"name":"ab"}}', 8 * MIB)),
            "Nodes: the first 20,001 nodes are more than the limit of 20,000",
        ),
        ("filter", lambda: call(many(b'"k":0')), "the body: the first 1,001 keys are more than the limit of 1,000"),
        (
            "preempt",
            lambda: call(b'"NodeNameToVictims":{"n":{"Pods":[%s]}}' % many(b'{"UID":"ab"}', 4 * MIB)),
            "NodeNameToVictims: the first 30,001 victims are more than the limit of 30,000",
        ),
        (
            "preempt",
            lambda: call(b'"NodeNameToMetaVictims":{%s}' % many(b'"n":{}')),
            "NodeNameToMetaVictims: the first 20,001 nodes",
        ),
        ("filter", lambda: call(b'"x":[%s0]' % (b"0," * 20 * MIB)), "the body has more than 20,000,000 values"),
        ("filter", lambda: call(b'"%s":0' % (b"x" * 41 * MIB)), "the body has a value of over 20 MiB"),
    ],
    ids=["containers", "names", "nodes", "keys", "victims", "candidates", "values", "text"],
)
def test_items_are_counted_before_they_fill_memory(cluster, verb, body, cause):
    answer("filter", by_name(pod(0)))
    data = body()
    response, peak = peak_of(lambda: post(verb, data))
    assert peak < 4 * len(data) + MIB  # the test client makes two copies
    assert cause in response.json()["Error"]


def with_containers(count):
    given = pod()
    given["spec"]["containers"][:0] = [{}] * (count - 1)
    return given


def with_claims(count):
    return pod(0, resourceClaims=[{"resourceClaimName": "c"}] * count)


@pytest.mark.parametrize(
    ("given", "most", "what"),
    [
        (with_containers, 50_000, "containers"),
        (lambda n: pod(overhead=dict.fromkeys(map(str, range(n - 2)), "1")), 80_000, "requests and limits"),
        (with_claims, 1000, "resource claims"),
    ],
)
def test_a_pods_items_are_limited(cluster, given, most, what):
    error = answer("filter", by_name(given(most + 1)))["Error"]
    assert f"Pod: {most + 1:,} {what} are more than the limit of {most:,}" in error
    assert not Workload.objects.exists()
    assert not answer("filter", by_name(given(most)))["Error"]
    assert Workload.objects.count() == 1


@pytest.mark.parametrize("form", [by_name, whole])
@pytest.mark.parametrize("given", [lambda: with_claims(1001), lambda: pod(0, padding="x" * 16 * MIB)])
def test_a_pod_cannot_pass_the_ignorable_entry_by_being_too_large(cluster, form, given):
    reply = answer("screen", form(given()))
    assert (reply["Error"], list(reply["FailedAndUnresolvableNodes"])) == ("", NODES)
    assert reply["FailedNodes"][NODES[0]].startswith("gpuquota: Pod")
    assert (reply["NodeNames"], reply["Nodes"]) in [([], None), (None, {"items": []})]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (lambda: b'"Tasks":{%s}' % many(b'"u":0'), "Tasks: the first 200,001 keys"),
        (lambda: b'"PodGroup":{"Spec":{"MinResources":{%s}}}' % many(b'"a/b":1'), "MinResources: 262,144 resources"),
    ],
)
def test_volcanos_items_are_limited(client, job, cause):
    body = b'{"job":{"Namespace":"vision",%s}}' % job()
    reply = client.post("/volcano/jobEnqueueable", body, content_type="application/json").json()
    assert reply["status"] == -1
    assert cause in reply["errorMessage"]


def test_long_quantities_are_not_kept():
    results, peak = peak_of(lambda: {parse_quantity("0" * (100_000 + n) + "8") for n in range(100)})
    assert results == {8}
    assert peak < MIB
