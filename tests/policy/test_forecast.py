"""The dry run of someone who may not write takes no lock, and answers like an administrator's."""

import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.grants import services as requests
from quotas.ledger import gangs
from quotas.ledger.lock import lock_ledger
from quotas.ledger.state import current_policy
from quotas.planner.amounts import GPU
from quotas.policy import document as policy_document
from tests.api.calls import HEADER, Api
from tests.pages.forms import Form
from tests.world import PRODUCT, team

RAISE = HEADER + "teams: [{name: vision, quotas: [{model: a100, limit: 3}]}]"


def not_reads(queries):
    """A savepoint here is a transaction outside the tests, and on SQLite each transaction takes the lock."""
    return [q["sql"] for q in queries if not q["sql"].startswith("SELECT") or "FOR UPDATE" in q["sql"]]


@pytest.mark.parametrize(("login", "options"), [("auditor", {}), ("admin", {"read_only": True})])
@pytest.mark.parametrize(
    ("path", "body", "content_type"),
    [
        ("policy/apply/?dry_run=true&managed_by=git", RAISE, None),
        ("policy/import/?format=table&preview=true", "team,model,limit\nvision,a100,3\n", "text/csv"),
    ],
)
def test_a_dry_run_through_the_api_only_reads(cast, login, options, path, body, content_type):
    client = Api(cast.api(login, **options))
    client.get("me/")  # a token's use is noted once in five minutes
    with CaptureQueriesContext(connection) as queries:
        reply = client.post(path, body, content_type=content_type)
    assert not_reads(queries) == []
    assert reply.get("preview", reply)["effects"]["starting"][0]["name"] == "secret-queue"


def test_an_auditors_preview_in_the_pages_only_reads(cast):
    form = Form(cast.browser("auditor"), "/policy/document/")
    with CaptureQueriesContext(connection) as queries:
        # Without its key, the form is not noted as sent, which is a short write before and after any form's view.
        assert "secret-queue" in form.send({"document": RAISE, "submission": ""}).text
    assert not_reads(queries) == []


@pytest.fixture
def busy(cast):
    """Running, held and waiting pods, a gang, a grant and a spent budget."""
    world, admin = cast.world, cast.viewer("admin")
    world.apply(
        teams=[team("speech", "research", a100=1), team("spent", t4=4) | {"budgets": [{"gpuHours": 1}]}],
        settings={"unassignedNamespaces": "deny"},
    )
    for namespace in ("speech", "spent", "stray"):
        world.add_namespace(namespace)
    world.running("spent", 1, "t4-1")
    world.clock.advance(7200)
    world.apply(teams=[{"name": "spent", "budgets": [{"gpuHours": 1, "action": "block"}]}])
    terms = requests.Terms("t4", GPU, None, world.clock.now + timedelta(days=1))
    requests.approve(admin, requests.ask(admin, "sales", terms, "why").id)
    assert world.filter(world.pod("sales", 3), ["t4-1"]).passed
    for namespace, gpus in (("sales", 2), ("vision-ns", 2), ("vision-ns", 1), ("spent", 1), ("stray", 1)):
        world.refused(namespace, gpus)
    world.refused("vision-ns", 1, priority=9)
    for _ in range(3):
        world.refused("speech", gang="Job/train")
    with lock_ledger() as txn:
        gangs.record_sizes(txn, {("speech", "Job/train"): 3})


def limit(name, **limits):
    return {"name": name, "quotas": team(name, **limits)["quotas"]}


TAINT = {"name": "big", "taints": [{"key": "big", "effect": "NoExecute"}]}
CHANGES = {
    "one more": ({"teams": [limit("vision", a100=3)]}, "starting"),
    "two more": ({"teams": [limit("vision", a100=4)]}, "starting"),
    "rivals under a parent": ({"teams": [limit("vision", a100=8), limit("speech", a100=8)]}, "starting"),
    "a gang": ({"teams": [limit("speech", a100=3)]}, "starting"),
    "too little for a gang": ({"teams": [limit("speech", a100=2)]}, None),
    "a grant and a hold": ({"teams": [limit("sales", t4=5)]}, "starting"),
    "lower": ({"teams": [limit("sales", t4=1), limit("research", any=1)]}, "over"),
    "another parent": ({"teams": [{"name": "sales", "parent": "speech"}]}, "over"),
    "a move": ({"teams": [team("vision", namespaces=[]), team("speech", "research", ["vision-ns"], a100=1)]}, "over"),
    "a new owner": ({"teams": [team("stray", t4=1)]}, "starting"),
    "observe": ({"settings": {"mode": "observe"}}, "starting"),
    "allow": ({"settings": {"unassignedNamespaces": "allow"}}, "starting"),
    "a budget lifted": ({"teams": [{"name": "spent", "budgets": []}]}, "starting"),
    "a budget spent": ({"teams": [limit("vision", a100=8) | {"budgets": [{"cost": 1, "action": "block"}]}]}, "blocked"),
    "a spender moved": (
        {
            "teams": [
                limit("sales", t4=8) | {"budgets": [{"gpuHours": 3, "action": "block"}]},
                {"name": "spent", "parent": "sales", "budgets": []},
            ]
        },
        "starting",
    ),
    "a model renamed": ({"models": [{"name": "small", "nodeSelector": {PRODUCT: "t4"}}]}, "over"),
    "a pool opened": ({"pools": [{"name": "big", "teams": None}], "teams": [limit("sales", t4=4, a100=2)]}, "starting"),
    "protection": (
        {"settings": {"reclaim": True, "protectedOwnerKinds": ["Pod"]}, "teams": [limit("vision", a100=8)]},
        "stranded",
    ),
    "a taint": ({"pools": [TAINT]}, "taints"),
    "nothing": ({}, None),
}


def test_the_answer_is_the_administrators(cast, busy):
    auditor, admin = Api(cast.api("auditor")), Api(cast.api("admin"))
    for case, (sections, effect) in CHANGES.items():
        document = HEADER + "\n".join(f"{section}: {json.dumps(value)}" for section, value in sections.items())
        expected = admin.post("policy/apply/?dry_run=true", document)
        assert auditor.post("policy/apply/?dry_run=true", document) == expected, case
        assert expected["effects"][effect] if effect else not any(expected["effects"].values()), case


def test_so_is_that_of_a_prune_and_of_a_fault(cast, busy):
    auditor, admin = Api(cast.api("auditor")), Api(cast.api("admin"))
    document = policy_document.as_document(current_policy())
    document["teams"] = [item for item in document["teams"] if item["name"] not in ("sales", "vision")]
    expected = admin.post("policy/apply/?dry_run=true&prune=true", document)
    assert {"grant", "request"} <= {item["kind"] for item in expected["dependents"]}
    assert auditor.post("policy/apply/?dry_run=true&prune=true", document) == expected
    faulty = HEADER + "teams: [{name: sales, parent: nobody}]"
    assert auditor.post("policy/apply/?dry_run=true", faulty, 400) == admin.post("policy/apply/", faulty, 400)
