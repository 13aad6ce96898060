import pytest
from click.testing import CliRunner
from django.test import Client
from django.utils import timezone

from portal.commands import user as user_command
from quotas.access.models import Token, User
from quotas.accounts import services as people
from quotas.accounts import sign_in, tokens
from quotas.audit.models import AuditEntry
from quotas.common.errors import ConflictError
from tests.accounts.helpers import PASSWORD, audited, log_in, who

NEW = "another long one"


def change(client, current=PASSWORD, password=NEW, again=NEW):
    return client.post("/account/", {"current": current, "password": password, "again": again})


def test_my_roles_include_the_teams_beneath(cast, ada, client):
    assert cast.browser("lead").get("/account/").context["page"].items == [("research", "lead"), ("vision", "lead")]
    log_in(client=client)
    assert "You are in no team yet" in client.get("/account/").text


def test_changing_my_password_ends_my_other_sessions(ada, client):
    other = Client()
    for browser in (client, other):
        log_in(client=browser)
    assert change(client).url == "/account/"
    assert who(client)
    assert who(other) is None
    assert (log_in().status_code, log_in(password=NEW).status_code) == (200, 302)
    assert audited("people")[0][:4] == ("ada", "page", "update", "ada")
    assert NEW not in str(list(AuditEntry.objects.values()))


@pytest.mark.parametrize(
    ("fields", "faulty"),
    [
        ({"current": "wrong"}, "current"),
        ({"again": "something else"}, "again"),
        ({"password": "short", "again": "short"}, "password"),
        ({"password": "1234567890", "again": "1234567890"}, "password"),
    ],
)
def test_a_refused_change_keeps_the_password(ada, client, fields, faulty):
    log_in(client=client)
    assert list(change(client, **fields).context["form"].errors) == [faulty]
    assert log_in().status_code == 302


def test_the_present_password_cannot_be_guessed_from_a_session(ada, client):
    log_in(client=client)
    for _ in range(sign_in.MAX_PER_PAIR):
        change(client, "wrong")
    assert "Too many wrong passwords" in change(client).text


def test_an_administrator_creates_an_account(cast, client):
    fields = {"username": "Grace", "role": "auditor", "password": PASSWORD}
    assert cast.browser("admin").post("/people/new/", fields).url == "/people/"
    log_in("grace", client=client)
    assert who(client).is_auditor
    after = {"role": "auditor", "active": True, "password": "set"}
    assert audited("people") == [("admin", "page", "create", "grace", None, after)]


def test_what_makes_no_account(cast):
    browser = cast.browser("admin")
    logins = ["LEAD", "\N{FULLWIDTH LATIN SMALL LETTER L}ead", "a b", "a/b", "..", "a\0"]
    for fields in [*({"username": login} for login in logins), {"role": "root"}, {"password": "short"}]:
        assert browser.post("/people/new/", {"username": "grace", "password": PASSWORD} | fields).context["form"].errors
    assert User.objects.count() == len(cast.users)
    assert [browser.get(f"/people/{login}/edit/").status_code for login in ("nobody", "a%00b")] == [404, 404]


def test_a_role_applies_at_once_and_a_reset_signs_out(cast, ada, client):
    log_in(client=client)
    admin = cast.browser("admin")
    admin.post("/people/ada/edit/", {"role": "admin", "active": "on"})
    assert who(client).is_admin
    admin.post("/people/ada/edit/", {"active": "on", "password": NEW})
    assert who(client) is None
    log_in(password=NEW, client=client)
    assert not who(client).is_admin


def test_off_and_on_again_leaves_tokens_revoked(cast, ada, client):
    log_in(client=client)
    _, secret = tokens.create(who(client), "laptop")
    admin = cast.browser("admin")
    admin.post("/people/ada/edit/")
    assert who(client) is None
    admin.post("/people/ada/edit/", {"active": "on"})
    assert log_in().status_code == 302
    assert tokens.authenticate(secret) is None
    assert [entry[-1]["active"] for entry in audited("people")] == [False, True]


def test_an_administrator_does_not_lock_themselves_out(cast):
    assert cast.browser("admin").post("/people/admin/edit/", {"password": NEW}).url == "/account/"
    for values in ({"active": False}, {"role": ""}):
        with pytest.raises(ConflictError):
            people.update_account(cast.viewer("admin"), "admin", **values)
    assert audited("people") == []


def test_a_providers_account_gets_no_password(cast, settings):
    settings.OIDC_ADMIN_GROUPS = ["ops"]
    User.objects.create(username="grace", provider_seen_at=timezone.now(), provider_groups=["ops"])
    browser = cast.browser("admin")
    assert "through a group" in browser.get("/people/").text
    assert "A group makes this person an administrator" in browser.get("/people/grace/edit/").text
    browser.post("/people/grace/edit/", {"active": "on", "password": NEW})
    assert log_in("grace", NEW).status_code == 200


def test_auditors_read_and_others_do_not(cast):
    for login, status in (("auditor", 200), ("lead", 403)):
        browser = cast.browser(login)
        response = browser.get("/people/")
        assert response.status_code == status
        assert "/edit/" not in response.text
        for address in ("/people/new/", "/people/member/edit/", "/people/nobody/edit/"):
            assert browser.post(address, {"username": "grace", "role": "admin", "password": NEW}).status_code == 403


def test_search_and_paging(cast):
    browser = cast.browser("auditor")
    page = browser.get("/people/", {"q": "ER", "page_size": 2, "page": 2}).context["page"]
    assert (page.count, [user.username for user, _ in page.items]) == (3, ["viewer"])
    for text in ("%", "\0"):
        assert "No login matches" in browser.get("/people/", {"q": text}).text


def test_the_command_deletes_an_account_after_asking(cast, monkeypatch):
    monkeypatch.setattr(user_command.storage, "prepare", lambda: None)
    tokens.create(cast.viewer("member"), "laptop")
    assert CliRunner().invoke(user_command.command, ["delete", "Member"], input="n\n").exit_code == 1
    assert Token.objects.exists()
    assert CliRunner().invoke(user_command.command, ["delete", "Member", "--yes"]).exit_code == 0
    assert not Token.objects.exists()
    assert audited("people")[0][1:4] == ("command", "delete", "member")
