"""Filter and preempt, with and without nodeCacheCapable."""

import json
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from quotas.ledger import schedulers, state
from quotas.ledger.models.workloads import Workload
from tests.extender.wire import NODES, answer, by_name, node, pod, victims_by_uid, whole, whole_victims
from tests.world import team

both_filter_forms = pytest.mark.parametrize("form", [by_name, whole])
both_preempt_forms = pytest.mark.parametrize("form", [victims_by_uid, whole_victims])


def reply(form, passed, failed):
    return {
        "Nodes": {"items": [node(name) for name in passed]} if form is whole else None,
        "NodeNames": passed if form is by_name else None,
        "FailedNodes": failed,
        "FailedAndUnresolvableNodes": failed,
        "Error": "",
    }


def approval(victims):
    return {"NodeNameToMetaVictims": victims_by_uid(None, victims)["NodeNameToMetaVictims"]}


def old_casing(body):
    text = json.dumps(body).replace('"UID"', '"uid"')
    for key in (*body, "Pods", "NumPDBViolations"):
        text = text.replace(f'"{key}"', f'"{key[0].lower()}{key[1:]}"')
    return json.loads(text.replace('"nodeNames"', '"nodenames"'))


@both_filter_forms
@pytest.mark.parametrize(("verb", "casing"), [("predicates", dict), ("filter", dict), ("predicates", old_casing)])
def test_filter_answers_in_the_form_it_was_asked_and_takes_one_hold(cluster, form, verb, casing):
    for _ in range(2):
        expected = reply(form, ["a100-1"], {"t4-1": "team vision: no quota for t4"})
        assert answer(verb, casing(form(pod(2)))) == expected
        assert cluster.used("vision") == {"a100": 2, "any": 2}


@both_filter_forms
def test_a_refusal_is_no_error_and_gives_every_node_the_reason_that_matters(cluster, form):
    cluster.running("vision", 2)
    reasons = dict.fromkeys(["a100-1", "t4-1", "new"], "team vision: a100 quota of 2 has no room for 1 more")
    assert answer("filter", form(pod(), list(reasons))) == reply(form, [], reasons)


def test_models_without_quota_share_one_clause(cluster):
    cluster.add_nodes("p100-1", "v100-1")
    reasons = dict.fromkeys(["t4-1", "p100-1", "v100-1"], "team vision: no quota for p100 or 2 other models")
    assert answer("filter", by_name(pod(), list(reasons))) == reply(by_name, [], reasons)
    reasons["new"] = "gpuquota: has not seen the node yet"  # which must not hide the rest
    assert answer("filter", by_name(pod(), list(reasons))) == reply(by_name, [], reasons)


@both_filter_forms
def test_no_nodes_take_no_hold(cluster, form):
    assert answer("filter", form(pod(), [])) == reply(form, [], {})
    assert cluster.used("vision") == {}


def test_a_pod_without_gpus_needs_no_database(monkeypatch):
    monkeypatch.setattr(state, "read_ledger", Mock(side_effect=OperationalError))
    monkeypatch.setattr(
        schedulers, "_store", Mock(side_effect=OperationalError)
    )  # an earlier test's policy may call it
    assert answer("filter", by_name(pod(0)))["NodeNames"] == NODES
    assert answer("preempt", victims_by_uid(pod(0), {"t4-1": ["v"]})) == approval({"t4-1": ["v"]})


def test_the_ignorable_entry_takes_no_hold_for_a_pod_that_the_required_one_gets(cluster):
    assert answer("screen", by_name(pod(99)))["NodeNames"] == NODES
    assert answer("screen-preempt", victims_by_uid(pod(99), {"t4-1": ["v"]})) == approval({"t4-1": ["v"]})
    assert not Workload.objects.exists()
    cluster.apply(guard={"resources": ["nvidia.com/gpu"]})
    assert answer("screen", by_name(pod(0)))["NodeNames"] == []


@both_filter_forms
def test_prioritize_gives_whole_scores_up_to_ten(cluster, form):
    cluster.running("vision", 1, "a100-1")
    scores = {item["Host"]: item["Score"] for item in answer("prioritize", form(pod()))}
    assert scores["a100-1"] == 10 > scores["t4-1"]


def test_gpu_pods_wait_for_the_first_list(db):
    assert answer("filter", by_name(pod()))["FailedNodes"]["t4-1"] == "gpuquota: still reading the cluster's pods"


def test_no_toleration_opens_a_pool(cluster):
    cluster.add_nodes("a100-2", labels={"pool": "kept"})
    cluster.apply(teams=[team("other")], pools=[{"name": "kept", "nodeSelector": {"pool": "kept"}, "teams": ["other"]}])
    body = by_name(pod(tolerations=[{"operator": "Exists"}]), ["a100-1", "a100-2"])
    assert answer("filter", body) == reply(by_name, ["a100-1"], {"a100-2": "pool kept: kept for other teams"})


def test_observe_mode_passes_everything(cluster):
    cluster.apply(settings={"mode": "observe"})
    assert answer("filter", by_name(pod(8))) == reply(by_name, NODES, {})
    assert answer("preempt", victims_by_uid(pod(8), {"t4-1": ["v"]})) == approval({"t4-1": ["v"]})


@both_preempt_forms
@pytest.mark.parametrize("casing", [dict, old_casing])
def test_preempt_keeps_the_nodes_whose_victims_free_the_quota_and_only_once(cluster, form, casing):
    cluster.add_nodes("a100-2")
    own = cluster.running("vision", 2).uid
    body = casing(form(pod(2, priority=10), {"a100-1": [own, "cpu-pod"], "a100-2": ["stranger"], "t4-1": ["x"]}))
    assert answer("preempt", body) == approval({"a100-1": [own, "cpu-pod"]})
    assert answer("preempt", body) == approval({})
