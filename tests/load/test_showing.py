"""The page, the API, the overview's warnings and crane's ConfigMap."""

import pytest
import yaml
from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.kube.formats.published import desired_objects
from quotas.ledger import load, state
from quotas.ledger.sync import Target
from quotas.load.queries import warnings
from tests.cast import People
from tests.load.policies import CRANE, section

PAGE, API = "/nodes/load/", "/api/v1/node-load/"


@pytest.fixture
def people(world, settings):
    settings.PROMETHEUS_URL = "http://reader:hunter2@prometheus.invalid"
    world.start(nodes=("busy-1", "calm-1", "new-1"))
    return People()


@pytest.fixture
def measured(world, people):
    periods = {"cpu": "3m", "old": "1m", "absent": "1m"}
    limits = {"cpu": 0.65, "old": 0.5, "absent": 0.5, "unread": 0.5}
    world.apply(load=section(periods, limits, {"cpu": 1}))
    load.record_reading("old", {"calm-1": 0.99})
    world.clock.advance(400)
    load.record_reading("cpu", {"busy-1": 0.75, "calm-1": 0.25})
    load.record_failure(["old"], "The secret-proxy is down.", world.clock.now)


def test_the_api_gives_each_metrics_state_and_each_nodes_values(people, measured):
    reply = people.api("admin").get(API).json()
    assert [(item["name"], item["state"], item["period"], item["nodes"]) for item in reply["metrics"]] == [
        ("cpu", "fresh", "3m", 2),
        ("old", "stale", "1m", 0),
        ("absent", "missing", "1m", 0),
        ("unread", "no_period", None, 0),
    ]
    busy, calm, _ = reply["results"]
    assert busy["readings"][0] == {"metric": "cpu", "value": 0.75, "limit": 0.65, "over": True}
    assert calm["readings"][1] == {"metric": "old", "value": None, "limit": 0.5, "over": False}
    assert [(node["overloaded_by"], node["score"]) for node in reply["results"]] == [
        ("cpu", 0.25),
        (None, 0.75),
        (None, 0.5),
    ]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("q=CAL", ["calm-1"]),
        ("show=overloaded", ["busy-1"]),
        ("show=unknown", ["new-1"]),
        ("sort=-score", ["calm-1", "new-1", "busy-1"]),
        ("sort=-name&page_size=2&page=2", ["busy-1"]),
    ],
)
def test_nodes_are_filtered_sorted_and_paged(people, measured, query, names):
    assert [node["name"] for node in people.api("viewer").get(f"{API}?{query}").json()["results"]] == names
    text = people.browser("viewer").get(f"{PAGE}?{query}").text
    assert sorted((name for name in ("busy-1", "calm-1", "new-1") if name in text), key=text.index) == names


@pytest.mark.parametrize("query", ["sort=load", "page=0", "q=%00"])
def test_a_bad_query_is_refused(people, measured, query):
    assert people.api("admin").get(f"{API}?{query}").status_code == 400
    assert people.browser("admin").get(f"{PAGE}?{query}").status_code == 400


def test_the_page_shows_every_state(people, measured):
    text = people.browser("member").get(PAGE).text
    for words in (">fresh<", "2 of 3 nodes", ">stale<", ">missing<", ">never read<", "1 over a limit", "no data"):
        assert words in text
    assert "0.99" not in text


@pytest.mark.parametrize(("login", "sees"), [("admin", True), ("auditor", True), ("member", False)])
def test_errors_are_for_administrators_and_auditors(people, measured, login, sees):
    texts = [people.browser(login).get(PAGE).text, people.api(login).get(API).text, str(warnings(people.viewer(login)))]
    assert ["secret-proxy" in text for text in texts] == [sees] * 3
    assert "hunter2" not in "".join(texts)


def test_without_a_load_policy_the_page_says_so(people):
    assert "Scheduling does not look at load" in people.browser("admin").get(PAGE).text
    assert warnings(people.viewer("admin")) == []


def test_more_nodes_cost_no_more_queries(world, people, measured):
    browser, counts = people.browser("admin"), []
    for more in (1, 40):
        world.add_nodes(*(f"more-{number}" for number in range(more)))
        browser.get(PAGE)
        with CaptureQueriesContext(connection) as queries:
            assert f"more-{more - 1}" in browser.get(PAGE).text
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_warnings_name_what_has_no_effect(people, measured, settings):
    assert warnings(people.viewer("admin")) == [
        "Load is ignored for unread: no period in syncPolicy.",
        "Load is ignored for old: the last reading is too old. The secret-proxy is down.",
        "Load is ignored for absent: no node has a value.",
    ]
    settings.PROMETHEUS_URL = ""
    (warning,) = warnings(people.viewer("admin"))
    assert "GPUQUOTA_PROMETHEUS_URL is not set" in warning
    assert "GPUQUOTA_PROMETHEUS_URL is not set" in people.browser("admin").get(PAGE).text


def test_warnings_tell_of_a_failing_read_and_of_a_cluster_with_no_node_left(world, people):
    world.apply(load=section(limits={"cpu": 0.5}))
    load.record_reading("cpu", {"busy-1": 0.9, "calm-1": 0.9})
    assert warnings(people.viewer("admin")) == []
    load.record_reading("cpu", dict.fromkeys(state.current_snapshot().nodes, 0.9))
    load.record_failure(["cpu"], "Down.", world.clock.now)
    assert warnings(people.viewer("admin")) == [
        "The last attempt to read cpu failed, so older values are in use. Down.",
        "Every node is over a load limit, so new pods wait.",
    ]


@pytest.mark.parametrize(("setting", "namespace"), [("crane-system/dynamic", "crane-system"), ("dynamic", "gpuquota")])
def test_cranes_configmap_is_written_only_on_request(world, settings, setting, namespace):
    world.start(load=CRANE)
    before = desired_objects(state.current_snapshot(), [])
    settings.LOAD_CONFIGMAP = setting
    after, target = desired_objects(state.current_snapshot(), []), Target("ConfigMap", namespace, "dynamic")
    assert after.keys() - before.keys() == {target}
    assert {key: yaml.safe_load(text) for key, text in after[target].items()} == {
        "policy.yaml": {
            "apiVersion": "scheduler.policy.crane.io/v1alpha1",
            "kind": "DynamicSchedulerPolicy",
            "spec": CRANE,
        }
    }
