"""A token ends with its maker, and a session with its account."""

from datetime import timedelta
from importlib import import_module

import pytest
from click.testing import CliRunner
from django.apps import apps
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied
from django.http import Http404
from django.test import Client
from django.utils import timezone

from portal import storage
from portal.commands import token as token_command
from portal.commands import user as user_command
from quotas.access.models import Token, User
from quotas.accounts import services as people
from quotas.accounts import tokens
from quotas.audit.models import AuditEntry
from quotas.policy.editing import objects
from quotas.policy.patches import Key
from tests.accounts.helpers import PASSWORD, audited, log_in, who


class Holder:
    """Someone who has a token."""

    def __init__(self, number, secret):
        self.id, self.secret = number, secret
        self.client = Client(headers={"Authorization": f"Bearer {secret}"})

    def send(self, path, body=None, method="post"):
        return getattr(self.client, method)(f"/api/v1/{path}", body or {}, content_type="application/json")

    def make(self, name, **terms):
        made = self.send("tokens/", {"name": name, **terms}).json()
        return Holder(made["id"], made["secret"])

    def revoke(self, other):
        return self.send(f"tokens/{other.id}/revoke/").json()

    @property
    def works(self):
        return self.client.get("/api/v1/me/").status_code == 200


@pytest.fixture
def new(cast):
    def made_on_the_page(name, login="admin", **terms):
        token, secret = tokens.create(cast.viewer(login), name, **terms)
        return Holder(token.id, secret)

    return made_on_the_page


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(storage, "prepare", lambda: None)
    return lambda module, *arguments, input=None: CliRunner().invoke(module.command, arguments, input=input)


def revoke_as_the_last_release_did(holder):
    Token.objects.filter(id=holder.id).update(revoked_at=timezone.now())


def forget_makers():
    """The last release does not write this column."""
    Token.objects.update(made_with=None)


def test_revoking_a_token_revokes_all_that_were_made_with_it(new):
    other, root = new("other"), new("root")
    child, sibling = root.make("child"), root.make("sibling")
    grandchild = child.make("grandchild")
    teams = grandchild.make("team's", team="vision")
    reply = other.revoke(child)
    holders = (other, root, sibling, child, grandchild, teams)
    assert [holder.works for holder in holders] == [True] * 3 + [False] * 3
    assert reply["made_with"] == [root.id]
    gone = [(token["name"], token["state"]) for token in reply["revoked_with_it"]]
    assert gone == [("grandchild", "revoked"), ("team's", "revoked")]
    assert other.revoke(child) == reply
    entries = AuditEntry.objects.filter(action="revoke").order_by("id")
    assert [(entry.name, entry.team, entry.before.get("revokedWith")) for entry in entries] == [
        ("child", "", None),
        ("grandchild", "", "token child"),
        ("team's", "vision", "token child"),
    ]
    assert entries[0].before["alsoRevoked"] == ["grandchild", "team's"]


def test_the_longest_chain_ends_with_its_first_token_and_frees_its_places(new):
    root = last = new("root")
    for number in range(1, tokens.MAX_TOKENS):
        last = last.make(f"token {number}")
    assert last.works
    revoke_as_the_last_release_did(root)
    assert not last.works
    watcher = new("one more").make("and another")
    states = [token["state"] for token in watcher.client.get("/api/v1/tokens/?page_size=200").json()["results"]]
    assert states == ["active"] * 2 + ["revoked"] * tokens.MAX_TOKENS


def test_a_token_ends_when_its_maker_expires(new, later):
    expiry = timezone.now() + timedelta(days=1)
    child = new("root", expires_at=expiry).make("child", expires_at=expiry.isoformat())
    assert child.works
    later(days=1)
    assert not child.works


def test_a_call_that_began_before_the_revocation_makes_no_token(new):
    root = new("root")
    _, viewer = tokens.authenticate(root.secret)
    root.revoke(root)
    with pytest.raises(PermissionDenied):
        tokens.create(viewer, "late")


def test_a_call_that_began_before_the_account_was_turned_off_makes_no_token(cast):
    viewer = cast.viewer("member")
    people.update_account(cast.viewer("admin"), "member", active=False)
    with pytest.raises(PermissionDenied):
        tokens.create(viewer, "late")


def test_a_call_that_began_before_the_team_was_deleted_makes_no_token(cast, monkeypatch):
    admin = cast.viewer("admin")
    objects.create_object(admin, "teams", {"name": "brief"})
    before = tokens.current_snapshot()
    objects.delete_object(admin, Key("teams", "brief"), version="*")
    monkeypatch.setattr(tokens, "current_snapshot", lambda: before)
    with pytest.raises(Http404):
        tokens.create(admin, "late", team="brief")


@pytest.mark.parametrize("migrated", [True, False], ids=["before the upgrade", "by an old pod after it"])
def test_the_audit_log_tells_the_makers_of_older_tokens(new, migrated):
    root, _unused, namesake = new("ci"), new("ci"), new("ci", "lead")
    child, unrelated = root.make("child"), namesake.make("child")
    grandchild = child.make("grandchild")
    forget_makers()
    if migrated:
        import_module("quotas.migrations.0014_rights").link_tokens(apps, None)
        AuditEntry.objects.all().delete()
    revoke_as_the_last_release_did(_unused)
    assert grandchild.works
    revoke_as_the_last_release_did(root)
    assert (child.works, grandchild.works, unrelated.works) == (False, False, True)


def test_an_older_token_ends_with_any_that_may_have_made_it(new):
    first, second = new("ci"), new("ci")
    assert first.works
    child = second.make("child")
    forget_makers()
    assert [token["made_with"] for token in first.revoke(first)["revoked_with_it"]] == [[first.id, second.id]]
    assert (second.works, child.works) == (True, False)


def test_an_older_token_whose_audit_entry_is_pruned_keeps_working(new):
    child = new("root").make("child")
    forget_makers()
    AuditEntry.objects.all().delete()
    assert child.works


def test_a_revocation_names_the_accounts_that_the_tokens_changed(new):
    other, root = new("other"), new("root")
    root.make("child").send("people/", {"login": "spare", "role": "admin", "password": PASSWORD})
    root.send("people/admin/", {"password": PASSWORD}, "patch")
    other.send("people/viewer/", {"role": "auditor"}, "patch")
    assert other.revoke(root)["changed_accounts"] == ["admin", "spare"]
    assert log_in("spare").status_code == 302


@pytest.mark.parametrize("provider", [False, True])
def test_sessions_stay_ended_when_the_account_is_on_again(cast, new, provider):
    if provider:
        cast.users["member"].set_unusable_password()
        cast.users["member"].provider_seen_at = timezone.now()
        cast.users["member"].save()
    admin, old, bystander = new("root"), cast.browser("member"), cast.browser("lead")
    assert who(old)
    for active in (False, True):
        admin.send("people/member/", {"active": active}, "patch")
    assert who(old) is None
    assert who(bystander)
    fresh = cast.browser("member")
    admin.send("people/member/", {"active": True, "role": "auditor"}, "patch")
    assert who(fresh)


@pytest.mark.parametrize("by_hand", [False, True], ids=["off", "on"])
def test_it_is_enough_that_one_of_the_two_steps_is_taken_by_this_release(cast, new, by_hand):
    old, token = cast.browser("member"), new("laptop", "member")
    for active in (False, True):
        if active == by_hand:
            User.objects.filter(username="member").update(is_active=active)
        else:
            people.update_account(cast.viewer("admin"), "member", active=active)
    assert (who(old), token.works) == (None, False)


def test_turning_an_account_off_audits_each_token_where_its_team_can_see_it(cast, new):
    new("ci", "lead", team="vision")
    people.update_account(cast.viewer("admin"), "lead", active=False)
    entry = AuditEntry.objects.get(action="revoke")
    assert (entry.actor, entry.name, entry.team) == ("admin", "ci", "vision")
    assert entry.before["revokedWith"] == "account lead"


def test_only_the_command_that_sets_a_password_turns_an_account_on(cast, run):
    people.create_account(cast.viewer("admin"), "ada", role="admin", password=PASSWORD)
    log_in(client=(old := Client()))
    people.update_account(cast.viewer("admin"), "ada", active=False)
    refused = run(token_command, "create", "--admin", "ada")
    assert (refused.exit_code, "turned off" in str(refused.exception)) == (1, True)
    assert (log_in().status_code, Token.objects.count()) == (200, 0)
    reset = run(user_command, "create", "--admin", "ada", "--password-stdin", input=PASSWORD)
    assert "was turned off" in reset.stderr
    assert (log_in().status_code, who(old)) == (302, None)


def test_a_password_reset_keeps_tokens_and_says_so(new, run):
    token = new("ci")
    reset = run(user_command, "create", "--admin", "admin", "--password-stdin", input=PASSWORD)
    assert "keep working: ci." in reset.stderr
    assert token.works


def test_deleting_an_account_lists_what_goes_and_what_stays(cast, new, run):
    old, teams = cast.browser("lead"), new("ci", "lead", team="vision")
    new("laptop", "lead")
    asked = run(user_command, "delete", "lead", input="n\n").output
    for line in ("the token ci, of team vision", "the token laptop", "lead of team research"):
        assert line in asked
    assert teams.works
    assert "the token ci, of team vision" in run(user_command, "delete", "lead", "--yes").output
    assert [entry[3] for entry in audited("tokens") if entry[2] == "revoke"] == ["ci", "laptop"]
    people.create_account(cast.viewer("admin"), "lead")
    assert (Session.objects.count(), who(old), teams.works) == (0, None, False)
