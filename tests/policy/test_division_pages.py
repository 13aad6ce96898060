"""A lead's forms for the teams beneath theirs."""

import pytest

from quotas.ledger.state import current_snapshot
from tests.pages.forms import Form
from tests.policy.documents import apply
from tests.policy.test_delegation import guarantee, rows, sure

DIVIDE, NEW = "/teams/research/divide/", "/teams/research/new-child/"


@pytest.fixture
def lead(cast):
    speech = {"name": "speech", "parent": "research", "quotas": sure(2)}
    cast.world.apply(teams=[{"name": "vision", "quotas": sure(4)}, speech])
    return cast.browser("lead")


def test_the_teams_page_leads_to_both_forms(cast, lead):
    assert [path for path in (DIVIDE, NEW) if path in lead.get("/teams/research/").text] == [DIVIDE, NEW]
    assert NEW not in cast.browser("auditor").get("/teams/research/").text


def test_a_guarantee_moves_in_one_form(lead):
    form = Form(lead, DIVIDE)
    form.send({"child-speech.guaranteed": "5"})
    assert "research is guaranteed 6" in form.errors["child-speech"]
    form.send({"child-vision.guaranteed": "1"})
    assert guarantee("vision") == 4
    assert form.save().status_code == 302
    assert (guarantee("vision"), guarantee("speech")) == (1, 5)


def test_a_stale_division_overwrites_nothing_unseen(cast, lead):
    apply("teams: [{name: locked, parent: research, quotas: [{model: t4, limit: 1}]}]", source="git")
    form = Form(lead, DIVIDE)
    assert "Managed by git" in form.reply.text
    apply("", source="git")
    late = {"name": "late", "parent": "research", "quotas": rows(t4=2)}
    cast.world.apply(teams=[late, {"name": "speech", "quotas": sure(1)}])
    form.send({"child-vision.limit": "7", "child-speech.limit": "7"})
    assert form.errors.keys() == {"child-speech"}
    form.send({"child-speech.guaranteed": "1", "child-speech.limit": "8"})
    form.save()
    limits = current_snapshot().policy_index.limits
    assert [sum(limits[name].values()) // 10**6 for name in ("locked", "late", "vision", "speech")] == [1, 2, 7, 8]


def test_a_lead_creates_a_child_with_their_keys_only(lead):
    form = Form(lead, NEW)
    form.send({"name": "audio", "namespaces": "sales", "quotas.model": "a100", "quotas.limit": "2"})
    assert "ask an administrator" in form.errors["namespaces"]
    forged = {"parent": "sales", "mode": "observe"}
    form.send({"namespaces": "", **forged})
    assert form.save(forged)["Location"] == "/teams/audio/"
    created = current_snapshot().policy_index.teams["audio"].as_document()
    assert created == {"name": "audio", "parent": "research", "quotas": rows(a100=2)}
