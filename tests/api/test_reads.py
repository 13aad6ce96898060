"""The figures that the API reports."""

from quotas.ledger.models.sync import SyncState
from quotas.ledger.models.workloads import Ledger, Workload
from tests.api.calls import JOB, places
from tests.world import team


def test_me(api):
    me = api("lead").get("me/")
    assert (me["login"], me["admin"], me["teams"]) == ("lead", False, {"research": "lead", "vision": "lead"})
    ours = api("admin", team="vision").get("me/")
    assert (ours["admin"], ours["teams"], ours["token_team"]) == (False, {"vision": "member"}, "vision")


def test_overview(admin):
    overview = admin.get("overview/")
    assert overview["total"] == {
        "model": "any",
        "capacity": 16,
        "running": 3,
        "free": 13,
        "unavailable": 0,
        "starting": 0,
        "waiting": 1,
        "waiting_pods": 1,
    }
    assert [(row["model"], row["running"]) for row in overview["models"]] == [("a100", 2), ("t4", 1)]
    assert [(row["team"], row["gpus"]) for row in overview["blocked"]] == [("vision", 1)]
    assert "requests" in [notice["kind"] for notice in overview["notices"]]


def test_the_causes_of_ill_health_are_for_those_who_see_all(api):
    Ledger.objects.update(watch_error="cannot read vision-ns")
    SyncState.objects.update(error="cannot write vision-ns")
    assert api("auditor").get("overview/")["health"]["sync_error"] == "cannot write vision-ns"
    overview = api("outsider").get("overview/")
    assert overview["health"]["degraded"]
    assert "vision-ns" not in str(overview)


def test_history(api, clock):
    clock.advance(7200)
    whole = api("admin").get("history/?span=1h")
    assert (whole["used"]["a100"][-1], whole["capacity"][-1], whole["times"][-1]) == (2, 16, "2030-01-01T02:00:00Z")
    own = api("outsider").get("history/")
    assert (list(own["used"]), own["capacity"]) == (["t4"], None)
    assert places(api("admin").get("history/?span=1y", 400)) == ["span"]


def test_the_checklist_proposes_a_document_that_applies(world, admin):
    world.add_namespace("stray")
    world.running("stray", 3, "t4-1")
    checklist = admin.get("checklist/")
    assert checklist["unowned_namespaces"] == [{"namespace": "stray", "pods": 1, "running": 3}]
    admin.post("policy/apply/", checklist["proposal"])
    assert admin.get("checklist/")["unowned_namespaces"] == []


def test_usage_is_in_gpus_with_holds_and_descendants(world, admin):
    world.apply(teams=[team("vision", "research", ["vision-ns"], a100=6.5, t4=None)])
    world.filter(world.pod("vision-ns"), ["a100-1"])
    usage = admin.get("teams/vision/usage/")
    a100, t4 = usage["quotas"]
    assert a100.items() >= {"model": "a100", "limit": 6.5, "guaranteed": 0, "used": 3, "running": 2, "held": 1}.items()
    assert t4["limit"] is None
    assert [(above["team"], above["used"]["any"]) for above in usage["ancestors"]] == [("research", 3)]
    assert admin.get("teams/research/usage/")["quotas"][0]["used"] == 3


def test_teams_come_in_the_trees_order_and_as_far_as_they_are_seen(api, admin):
    rows = admin.get("teams/")["results"]
    assert [(row["spec"]["name"], row["depth"], row["waiting_pods"]) for row in rows] == [
        ("research", 0, 1),
        ("vision", 1, 1),
        ("sales", 0, 0),
    ]
    assert rows[1].items() >= admin.get("teams/vision/").items()
    assert [spec["name"] for spec in admin.column("teams/?under=research&sort=-name", "spec")] == ["vision", "research"]
    assert api("member").column("teams/", "depth") == [0]


def test_a_teams_pools_and_namespaces(api):
    member = api("member")
    (pool,) = member.get("teams/vision/pools/")["results"]
    assert (pool["name"], pool["exclusive"], "nodeSelector" in pool["yaml"]) == ("big", True, True)
    assert member.column("teams/vision/namespaces/", "name") == ["vision-ns"]


def test_workloads_and_pods(admin):
    waiting, _, job = admin.get("workloads/")["results"]
    assert (waiting["waiting_pods"], waiting["explanation"]["place"]) == (1, 1)
    assert (job["owner_name"], job["gpus"], job["person"]) == ("secret-job", 2, "secret-person")
    assert admin.column("pods/?state=running&sort=-gpus", "gpus_by_model") == [
        {"a100": 2, "any": 2},
        {"t4": 1, "any": 1},
    ]
    assert places(admin.get("pods/?state=lost", 400)) == ["state"]


def test_a_waiting_pod_is_explained(api):
    pod = api("viewer").get("pods/vision-ns/secret-queue/")
    assert (pod["state"], pod["node"]) == ("waiting", None)
    assert pod["explanation"]["reason"] == "team vision: a100 quota of 2 has no room for 1 more"
    best = pod["explanation"]["options"][0]
    assert (best["model"], best["refusal"]["code"], best["room"]["most_free"]) == ("a100", "quota_full", 6)
    assert [(row["team"], row["limit"], row["short"]) for row in best["ceilings"]] == [
        ("vision", 2, 1),
        ("research", 8, 0),
    ]


def test_fit_takes_no_hold(api):
    outsider, before = api("outsider"), Workload.objects.count()
    assert outsider.get("fit/?team=sales&gpus=3")["verdict"] == "yes"
    assert outsider.get("fit/?team=sales&gpus=4&model=t4")["verdict"] == "later"
    assert outsider.get("fit/?team=sales&gpus=1&model=a100")["verdict"] == "never"
    fit = outsider.post("fit/?team=sales", JOB)
    assert (fit["verdict"], fit["pods"], fit["starting_pods"]) == ("partly", 3, 1)
    assert Workload.objects.count() == before


def test_fit_names_what_is_wrong(admin):
    for query, place in [("gpus=0", "gpus"), ("gpus=nan", "gpus"), ("gpus=0.5", "gpus"), ("gpus=1&model=b", "model")]:
        assert places(admin.get(f"fit/?team=sales&{query}", 400)) == [place]
    assert places(admin.post("fit/", JOB, 400)) == ["team"]
    assert places(admin.post("fit/?team=sales", "kind: Service", 400)) == ["manifest"]


def test_nodes_hide_other_teams(api):
    outsider = api("outsider")
    assert outsider.column("nodes/", "shares") == [
        [{"team": None, "hidden": True, "gpus": 2}],
        [{"team": "sales", "hidden": False, "gpus": 1}],
    ]
    assert outsider.column("nodes/?pool=big", "free") == [6]
    assert outsider.column("pool-status/", "teams") == [[]]
    assert api("lead").column("pool-status/", "teams") == [["research"]]


def test_the_audit_names_the_token_and_the_door(api):
    lead = api("lead")
    lead.patch("teams/vision/", {"members": []})
    (entry,) = lead.get("audit/?door=api")["results"]
    assert (entry["actor"], entry["action"], entry["name"]) == ("lead (token test)", "update", "vision")
    assert ("members" in entry["before"], "members" in entry["after"]) == (True, False)
