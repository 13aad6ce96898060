"""Broken bodies, limits, the token, and failures of our own."""

import base64
import copy
import json
import random

import pytest
from django.db import InterfaceError, OperationalError, connection

from quotas.ledger.models.workloads import Workload
from scheduler_api import extender, verbs
from tests.extender.wire import NODES, answer, by_name, pod, post, victims_by_uid, whole, whole_victims

MIB = 2**20


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        ("filter", b"", "the body is empty"),
        ("filter", b'{"Pod": {', "the body: Input data was truncated"),
        ("filter", b'{"\xff": 1}', "the body: "),
        ("filter", b'{"Pod": ' + b"[" * 100_000, "nested too deeply"),
        ("filter", [], "the body: Expected `object`"),
        ("filter", {"NodeNames": NODES}, "Pod is missing"),
        ("filter", {"Pod": pod()}, "both Nodes and NodeNames are missing"),
        ("filter", by_name(pod(), "a100-1"), "NodeNames: Expected `array"),
        ("filter", whole(pod()) | {"NodeNames": ["other"]}, "name different nodes"),
        ("filter", {"Pod": pod(), "Nodes": {"items": [{}]}}, "`metadata` - at `$.items[0]`"),
        ("filter", by_name(pod(-1)), "'-1' is not a number"),
        ("filter", by_name(pod("NaN")), "'NaN' is not a number"),
        ("filter", by_name(pod(priority=2**31)), "$.spec.priority"),
        ("filter", by_name(pod(uid="")), "Pod.metadata.uid is missing"),
        ("filter", by_name(pod(namespace="a\0")), "Pod.metadata.namespace is missing or not valid"),
        ("preempt", {"Pod": pod()}, "both NodeNameToVictims and NodeNameToMetaVictims are missing"),
        ("preempt", victims_by_uid(pod(), {"a100-1": [""]}), "a victim's UID is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_body_is_named_before_the_database_is_touched(verb, body, cause):
    response = post(verb, body)
    assert response.status_code == 400
    assert cause in response.json()["Error"]


def test_wrong_method_and_wrong_route(client):
    response = client.get("/scheduler/predicates")
    assert (response.status_code, response["Allow"]) == (405, "POST")
    response = client.post("/predicates")
    assert response.status_code == 404
    assert "urlPrefix ends in /scheduler" in response.json()["Error"]


def names(count):
    return [f"n{n}" for n in range(count)]


@pytest.mark.parametrize(
    ("verb", "body", "most", "what"),
    [
        ("filter", lambda n: by_name(pod(0), names(n)), 20_000, "nodes"),
        ("filter", lambda n: whole(pod(0), names(n)), 20_000, "nodes"),
        ("preempt", lambda n: victims_by_uid(pod(0), {name: [] for name in names(n)}), 20_000, "nodes"),
        ("preempt", lambda n: victims_by_uid(pod(), {"a100-1": names(n - 1), "t4-1": ["x"]}), 30_000, "victims"),
    ],
)
def test_counts_are_limited(cluster, verb, body, most, what):
    assert not answer(verb, body(most)).get("Error")
    assert f"{most + 1:,} {what} are more than the limit of {most:,}" in answer(verb, body(most + 1))["Error"]


def test_the_pod_is_limited_and_whole_nodes_may_be_larger(db):
    padding = "x" * 16 * MIB
    assert "Pod is over 16 MiB" in answer("filter", by_name(pod(0, padding=padding)))["Error"]
    body = whole(pod(0))
    body["Nodes"]["items"][0]["padding"] = padding
    assert answer("filter", body)["Nodes"]["items"] == body["Nodes"]["items"]


@pytest.mark.parametrize(("length", "refused"), [(128 * MIB, False), (128 * MIB + 1, True)])
def test_a_body_over_the_limit_is_refused_by_its_header(rf, length, refused):
    request = rf.post("/", by_name(pod(0)), content_type="application/json")
    request.META["CONTENT_LENGTH"] = str(length)
    response = extender.filter_nodes(request)
    assert response.status_code == 200
    assert (b"the body is over 128 MiB; set nodeCacheCapable" in response.content) is refused


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@pytest.mark.parametrize("verb", ["predicates", "filter", "preempt"])
def test_the_token(settings, verb):
    settings.EXTENDER_TOKEN = token = "se:cr/et"
    body = by_name(pod(0)) | victims_by_uid(pod(0), {})
    for header in (f"Bearer {token}", f"bearer  {token}", basic(f"scheduler:{token}"), basic(f":{token}")):
        assert post(verb, body, authorization=header).status_code == 200, header
    wrong = ("", token, "Bearer", f"Bearer {token}x", "Bearer é", f"Token {token}", basic(token), "Basic x", "Basic é")
    for header in wrong:
        response = post(verb, body, authorization=header)
        assert (response.status_code, response["WWW-Authenticate"]) == (401, 'Basic realm="gpuquota"'), header


def failing_with(error):
    def fail(*_):
        raise error("secret detail")

    return connection.execute_wrapper(fail)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OperationalError, "database is unavailable"),
        (InterfaceError, "database is unavailable"),
        (KeyError, "internal"),
    ],
)
def test_a_failure_passes_no_node_and_keeps_its_detail_for_the_log(cluster, caplog, error, cause):
    with failing_with(error):
        replies = [answer("filter", by_name(pod())), answer("preempt", victims_by_uid(pod(), {"a100-1": ["v"]}))]
    for reply in replies:
        assert list(reply) == ["Error"]
        assert cause in reply["Error"]
        assert "secret" not in reply["Error"]
    assert "secret detail" in caplog.text


def test_health_needs_no_token_and_ready_needs_a_list(world, client, settings):
    def statuses():
        return [client.get(route).status_code for route in ("/healthz", "/readyz")]

    settings.EXTENDER_TOKEN = "secret"
    assert statuses() == [200, 503]
    world.start()
    assert statuses() == [200, 200]
    assert client.get("/readyz").json()["listed"] is True
    with failing_with(OperationalError):
        assert statuses() == [200, 503]
        assert client.get("/healthz").json() == {"status": "degraded", "database": False}


ODD = [
    None,
    True,
    -1,
    2**31,
    10**30,
    1e308,
    "",
    "\0",
    "a/\0",
    "\ud800",
    "é" * 400,
    "1e999",
    [],
    [None],
    {},
    {"\0": "\0"},
]


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def mutated(body, chance):
    body = copy.deepcopy(body)
    holder, key = chance.choice(list(slots(body)))
    if isinstance(holder, dict) and chance.random() < 0.2:
        holder[chance.choice(["", "\0", "a/\0", key.upper()])] = holder.pop(key)
    else:
        holder[key] = chance.choice(ODD)
    data = json.dumps(body).encode()
    cut = chance.randrange(len(data))
    return data[:cut] + chance.randbytes(1) + data[cut + 1 :] if chance.random() < 0.1 else data


def test_no_mangled_body_causes_a_failure_of_ours(cluster, caplog):
    cluster.apply(teams=[{"name": "vision", "quotas": [{"model": "a100"}]}])
    chance, statuses = random.Random(1), set()
    for serial in range(400):
        given = pod(uid=f"u{serial}", priority=1, nodeSelector={"k": "v"}, schedulerName="s", overhead={"a.io/x": "1"})
        given["metadata"] |= {"labels": {"gpuquota.io/user": "u"}, "ownerReferences": [{"kind": "Job", "name": "j"}]}
        verb, form = chance.choice(
            [("filter", by_name), ("filter", whole), ("preempt", victims_by_uid), ("preempt", whole_victims)]
        )
        data = mutated(form(given, {"a100-1": ["v"]}), chance)
        statuses.add(post(verb, data).status_code)
        assert not [record for record in caplog.records if record.name == verbs.__name__], data
    assert statuses == {200, 400}
    assert Workload.objects.count() > 20
