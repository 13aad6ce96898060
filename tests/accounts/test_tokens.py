import hashlib
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from quotas.access.models import Token
from quotas.access.rules import Role
from quotas.accounts import tokens
from quotas.audit.models import AuditEntry
from quotas.policy.editing import objects
from quotas.policy.patches import Key
from tests.accounts.helpers import audited


def make(browser, **fields):
    return browser.post("/tokens/", {"name": "laptop", "days": 7, **fields})


def listed(browser, **query):
    return {token.name: state for token, state, _ in browser.get("/tokens/", query).context["page"].items}


def test_a_token_is_shown_once_and_stored_as_a_digest(cast):
    browser = cast.browser("member")
    assert "No tokens" in browser.get("/tokens/").text
    response = make(browser)
    secret = response.context["secret"]
    assert secret in response.text
    assert "no-store" in response["Cache-Control"]
    assert Token.objects.get().digest == hashlib.sha256(secret.encode()).hexdigest()
    stored = [*Token.objects.values(), *AuditEntry.objects.values(), *(s.get_decoded() for s in Session.objects.all())]
    assert secret not in str(stored) + browser.get("/tokens/").text
    assert tokens.authenticate(secret)[1].acts_as(Role.MEMBER, "vision")
    assert tokens.authenticate(secret[:-1]) is None


def test_a_read_only_token_sees_and_does_not_act(cast):
    _, viewer = tokens.authenticate(make(cast.browser("admin"), read_only="on").context["secret"])
    assert (viewer.sees_all, viewer.administers) == (True, False)
    with pytest.raises(PermissionDenied):
        tokens.create(viewer, "wider")


def test_last_use_and_expiry(cast, later):
    browser = cast.browser("member")
    week, forever = make(browser).context["secret"], make(browser, name="forever", days=0).context["secret"]
    assert "Last used" not in browser.get("/tokens/").text
    later(days=7, seconds=-1)
    assert tokens.authenticate(week)
    assert "Last used" in cast.browser("member").get("/tokens/").text
    later(seconds=1)
    assert tokens.authenticate(week) is None
    assert tokens.authenticate(forever)
    assert listed(cast.browser("member")) == {"laptop": "expired", "forever": "active"}


def test_a_token_cannot_make_one_that_outlives_it(cast):
    expiry = timezone.now() + timedelta(days=1)
    _, viewer = tokens.authenticate(tokens.create(cast.viewer("member"), "short", expires_at=expiry)[1])
    with pytest.raises(ValidationError):
        tokens.create(viewer, "long")
    tokens.create(viewer, "as short", expires_at=expiry)


def test_revoking_asks_first_and_is_audited_once(cast):
    browser = cast.browser("member")
    made = make(browser, days=0).context
    address = f"/tokens/{made['token'].id}/revoke/"
    assert browser.get(address).status_code == 200
    assert tokens.authenticate(made["secret"])
    assert [browser.post(address).url for _ in range(2)] == ["/tokens/"] * 2
    assert tokens.authenticate(made["secret"]) is None
    assert (listed(browser), listed(browser, show="all")) == ({}, {"laptop": "revoked"})
    terms = {"user": "member", "readOnly": False, "expires": "never"}
    assert audited("tokens") == [
        ("member", "page", "create", "laptop", None, terms),
        ("member", "page", "revoke", "laptop", terms, None),
    ]


def test_who_sees_and_revokes_whose(cast):
    personal, _ = tokens.create(cast.viewer("member"), "personal")
    teams, _ = tokens.create(cast.viewer("admin"), "team's", team="vision")
    outcomes = {
        login: (
            sorted(listed(browser := cast.browser(login))),
            *(browser.post(f"/tokens/{token.id}/revoke/").status_code for token in (personal, teams)),
        )
        for login in ("outsider", "viewer", "auditor", "lead", "member")
    }
    assert outcomes == {
        "outsider": ([], 404, 404),
        "viewer": ([], 404, 404),
        "auditor": (["personal", "team's"], 403, 403),
        "lead": (["team's"], 404, 302),
        "member": (["personal"], 302, 404),
    }
    assert cast.browser("admin").get(f"/tokens/{10**30}/revoke/").status_code == 404


def test_a_teams_token_is_a_member_until_its_maker_stops_leading(cast):
    secret = make(cast.browser("lead"), team="vision").context["secret"]
    assert tokens.authenticate(secret)[1].roles == {"vision": Role.MEMBER}
    assert listed(cast.browser("admin")) == {"laptop": "active"}
    objects.update_object(cast.viewer("admin"), Key("teams", "research"), {"members": [{"user": "lead"}]}, version="*")
    assert tokens.authenticate(secret) is None
    assert listed(cast.browser("admin")) == {"laptop": "lapsed"}


def test_an_administrators_team_token_has_none_of_their_rights(cast):
    objects.create_object(cast.viewer("admin"), "teams", {"name": "brief"})
    secret = make(cast.browser("admin"), team="brief").context["secret"]
    assert not tokens.authenticate(secret)[1].sees_all
    objects.delete_object(cast.viewer("admin"), Key("teams", "brief"), version="*")
    assert tokens.authenticate(secret) is None
    assert listed(cast.browser("admin"), show="all") == {"laptop": "revoked"}


def test_what_makes_no_token(cast, monkeypatch):
    assert make(cast.browser("member"), team="vision").status_code == 403
    assert make(cast.browser("member"), team="sales").status_code == 404
    for fields in ({"team": "sales"}, {"name": " "}, {"name": "two\nlines"}, {"days": -1}):
        assert make(cast.browser("lead"), **fields).context["form"].errors.keys() == fields.keys()
    monkeypatch.setattr(tokens, "MAX_TOKENS", 0)
    assert "Revoke one first" in make(cast.browser("lead")).text
    assert not Token.objects.exists()


def test_the_list_takes_no_query_for_each_token(cast):
    browser, counts = cast.browser("admin"), []
    for _ in range(2):
        tokens.create(cast.viewer("lead"), "ours", team="vision")
        tokens.create(cast.viewer("member"), "mine")
        with CaptureQueriesContext(connection) as queries:
            browser.get("/tokens/")
        counts.append(len(queries))
    assert counts[0] == counts[1]
