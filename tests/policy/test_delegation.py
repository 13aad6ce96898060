"""What a lead can hand down, divide and create."""

from datetime import timedelta

import pytest

from quotas.grants import services as requests
from quotas.ledger.state import current_snapshot
from quotas.planner.amounts import GPU
from tests.api.calls import Api, places
from tests.policy.documents import apply, names, stored

DIVISION = "teams/research/division/"


def rows(**limits):
    return [{"model": model, "limit": limit} for model, limit in limits.items()]


def sure(gpus, model="a100"):
    return [{"model": model, "guaranteed": gpus, "limit": 8}]


def shares(**guarantees):
    return {"children": [{"name": name, "quotas": sure(gpus)} for name, gpus in guarantees.items()]}


def guarantee(team):
    return current_snapshot().policy_index.guarantees[team].get("a100", 0) / GPU


@pytest.fixture
def lead(cast):
    return Api(cast.api("lead"))


@pytest.fixture
def siblings(cast):
    """Research states no guarantee, so it has the 6 of its children."""
    cast.world.apply(
        teams=[
            {"name": "research", "quotas": rows(a100=8, t4=8)},
            {"name": "vision", "quotas": sure(4)},
            {"name": "speech", "parent": "research", "quotas": sure(2)},
        ]
    )


@pytest.mark.parametrize(
    ("parent", "had", "given", "status"),
    [
        (rows(a100=8), rows(a100=2), rows(a100=2, t4=None), 400),
        (rows(any=8, t4=0), rows(a100=2), rows(t4=None), 400),
        (rows(a100=8), rows(a100=2), rows(any=None), 400),
        (rows(a100=8), rows(a100=2), rows(any=9), 400),
        (rows(a100=8), rows(any=2, a100=50), rows(a100=50), 400),
        (rows(a100=8), rows(t4=1), rows(t4=None), 400),
        (rows(a100=8), rows(a100=2), rows(a100=None), 200),
        (rows(any=8), rows(a100=2), rows(any=None), 200),
        (rows(a100=8), rows(a100=50, t4=None), rows(a100=40, t4=None), 200),
    ],
)
def test_a_child_gets_nothing_new_that_its_parent_lacks(cast, lead, parent, had, given, status):
    cast.world.apply(teams=[{"name": "research", "quotas": parent}, {"name": "vision", "quotas": had}])
    lead.patch("teams/vision/?dry_run=true", {"quotas": given}, status)
    lead.patch(DIVISION, {"children": [{"name": "vision", "quotas": given}]}, status)


@pytest.mark.parametrize("given", [rows(a100=12), rows(t4=2), rows(t4=None)])
def test_a_grant_of_the_parent_buys_no_lasting_limit(cast, lead, given):
    cast.world.apply(teams=[{"name": "research", "quotas": rows(a100=8)}])
    admin = cast.viewer("admin")
    for model in ("a100", "t4"):
        terms = requests.Terms(model, 4 * GPU, None, cast.world.clock.now + timedelta(days=1))
        requests.approve(admin, requests.ask(admin, "research", terms, "deadline").id)
    lead.patch("teams/vision/", {"quotas": given}, 400)


def test_a_grant_of_the_child_counts_with_its_limit(cast, lead):
    requests.approve(cast.viewer("admin"), cast.request.id)
    lead.patch("teams/vision/", {"quotas": rows(a100=6)})
    assert "grants in force, 9 is above" in lead.patch("teams/vision/", {"quotas": rows(a100=7)}, 400)["message"]


def test_a_grandchild_is_bound_by_every_team_above_it(cast, lead):
    cast.world.apply(
        teams=[
            {"name": "research", "quotas": rows(a100=8)},
            {"name": "vision", "quotas": rows(any=50)},
            {"name": "faces", "parent": "vision", "quotas": rows(a100=20)},
        ]
    )
    assert "8 that research" in lead.patch("teams/faces/", {"quotas": rows(a100=21)}, 400)["message"]
    lead.patch("teams/faces/", {"quotas": rows(t4=None)}, 400)
    assert "those of faces would hold alone" in lead.patch("teams/vision/", {"quotas": []}, 400)["message"]
    lead.patch("teams/faces/", {"quotas": rows(a100=8)})
    lead.patch("teams/vision/", {"quotas": []})


def test_a_guarantee_of_one_model_does_not_become_one_of_any(lead, siblings):
    assert "whichever model" in lead.patch("teams/vision/", {"quotas": sure(4, "any")}, 400)["message"]
    lead.patch("teams/vision/", {"quotas": sure(4, "t4")}, 400)


@pytest.mark.parametrize("heir", ["vision", "speech"])
def test_a_lowered_guarantee_can_be_given_out_again_but_only_once(lead, siblings, heir):
    apply("teams: [{name: research, quotas: [{model: a100, limit: 8}]}]", source="git")
    lead.patch("teams/vision/", {"quotas": sure(3)})
    lead.patch("teams/vision/", {"quotas": sure(2)})
    lead.patch(f"teams/{heir}/", {"quotas": sure(5)}, 400)
    lead.patch(f"teams/{heir}/", {"quotas": sure(4)})
    assert guarantee("research") == 6
    lead.patch(DIVISION, shares(vision=4, speech=4), 400)


def test_an_administrators_word_on_the_guarantee_stands(cast, lead, siblings):
    lead.patch("teams/vision/", {"quotas": sure(2)})
    cast.world.apply(teams=[{"name": "sales", "costCenter": "7"}])
    lead.patch("teams/vision/?dry_run=true", {"quotas": sure(4)})
    for gpus in (4, 2):
        cast.world.apply(teams=[{"name": "vision", "quotas": sure(gpus)}])
    lead.patch("teams/vision/", {"quotas": sure(3)}, 400)


def test_a_spare_guarantee_is_not_counted_at_two_levels(cast, lead, siblings):
    cast.world.apply(
        teams=[{"name": "vision", "quotas": rows(a100=8)}, {"name": "faces", "parent": "vision", "quotas": sure(4)}]
    )
    lead.patch("teams/speech/", {"quotas": sure(1)})
    lead.patch("teams/faces/", {"quotas": sure(1)})
    lead.patch("teams/speech/", {"quotas": sure(3)}, 400)
    lead.patch("teams/speech/", {"quotas": sure(2)})
    lead.patch("teams/faces/", {"quotas": sure(4)})
    assert guarantee("research") == 6


def test_a_guarantee_moves_between_children_in_one_step(cast, lead, siblings):
    read = lead.send("GET", DIVISION)
    assert read.json()["available"][0] == {"model": "a100", "limit": 8, "guaranteed": 6, "undivided": 0}
    lead.call("PATCH", DIVISION, shares(vision=1, speech=5), 428)
    preview = lead.patch(DIVISION + "?dry_run=true", shares(vision=1, speech=5), if_match=read["ETag"])
    assert guarantee("vision") == 4
    saved = lead.send("PATCH", DIVISION, shares(vision=1, speech=5), if_match=read["ETag"])
    assert saved.json() == preview | {"dry_run": False}
    assert (guarantee("vision"), guarantee("speech")) == (1, 5)
    assert saved["ETag"] == lead.send("GET", DIVISION)["ETag"]
    lead.patch(DIVISION, shares(vision=2, speech=4), 412, if_match=read["ETag"])


@pytest.mark.parametrize(
    ("body", "place"),
    [
        (shares(vision=1, speech=6), "teams[speech].quotas"),
        (shares(vision=1, sales=1), "teams[sales]"),
        (shares(vision=1, nobody=1), "teams[nobody]"),
        (shares(research=1), "teams[research]"),
        ({"children": [{"name": "vision", "quotas": [], "mode": "observe"}]}, "teams[vision]"),
        ({"children": [{"name": "vision", "quotas": []}] * 2}, "teams[vision]"),
        ({"children": [7]}, "teams[0]"),
        ({"children": None}, "children"),
    ],
)
def test_a_bad_division_changes_nothing(lead, siblings, body, place):
    before = stored()
    assert places(lead.patch(DIVISION, body, 400)) == [place]
    assert stored() == before


def test_a_managed_childs_quotas_are_not_divided(lead, siblings):
    apply("teams: [{name: speech, quotas: [{model: a100, guaranteed: 2, limit: 8}]}]", source="git")
    assert "managed by git" in lead.patch(DIVISION, shares(vision=3, speech=3), 400)["message"]
    lead.patch(DIVISION, shares(vision=3, speech=2))


def test_a_lead_creates_a_child_that_can_run_pods(cast, lead):
    cast.world.apply(teams=[{"name": "research", "namespaces": ["research-*"]}])
    child = {"name": "speech", "parent": "research", "namespaces": ["research-speech"], "quotas": rows(a100=1)}
    lead.post("teams/", child | {"members": [{"user": "ada", "role": "lead"}], "budgetExempt": False}, 201)
    cast.world.running("research-speech")
    assert cast.world.used("speech")["a100"] == 1


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        *(({"parent": parent}, 403) for parent in (None, "sales", "nobody")),
        ({"mode": "observe"}, 403),
        ({"budgetExempt": True}, 403),
        ({"budgets": [{"cost": 1}]}, 403),
        ({"costCenter": "theirs"}, 403),
        ({"namespaceSelector": {"a": "b"}}, 403),
        *(({"namespaces": [name]}, 400) for name in ("sales", "unowned", "r-*", "*", "r-own", "r-sales", "r-both")),
        ({"quotas": rows(a100=9)}, 400),
        ({"quotas": sure(1)}, 400),
        ({"name": "sales"}, 409),
    ],
)
def test_a_new_child_slips_no_rule_and_captures_no_namespace(cast, lead, keys, status):
    claims = {"research": ["r-*", "r-own"], "sales": ["sales", "r-sales", "*-both"]}
    cast.world.apply(teams=[{"name": name, "namespaces": namespaces} for name, namespaces in claims.items()])
    lead.post("teams/", {"name": "new", "parent": "research"} | keys, status)
    assert names("teams") == ["research", "sales", "vision"]
