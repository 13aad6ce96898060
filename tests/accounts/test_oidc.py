from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from django.contrib.sessions.models import Session
from django.test import Client

from quotas.access.models import User
from quotas.access.rules import Role
from quotas.accounts import services as people
from quotas.accounts import tokens
from quotas.audit.models import Via
from quotas.audit.services import Actor
from tests.accounts import provider as stand_in
from tests.accounts.helpers import ELSEWHERE, audited, log_in, who
from tests.world import team

GRACE = "grace@example.org"


@pytest.fixture(scope="module")
def server():
    with stand_in.running() as provider:
        yield provider


@pytest.fixture(autouse=True)
def provider(server, settings, db, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.reset()
    settings.OIDC_ISSUER, settings.OIDC_NAME = server.issuer, "Example ID"
    settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = stand_in.CLIENT_ID, stand_in.CLIENT_SECRET
    settings.OIDC_ADMIN_GROUPS, settings.OIDC_AUDITOR_GROUPS = ["ops"], ["finance"]
    server.id_claims = {"sub": "1", "email": "Grace@example.org", "email_verified": True}
    return server


@pytest.fixture
def vision(world):
    world.start(team("vision", a100=2) | {"members": [{"group": "vision-leads", "role": "lead"}]})


def way_back(client, **fields):
    """Goes to the provider, and returns the address that it sends the browser to."""
    authorization = client.post("/login/oidc/", fields).url
    return requests.get(authorization, allow_redirects=False, timeout=10).headers["Location"]


def come_in(client, **fields):
    return client.get(way_back(client, **fields))


def assert_refused(client, status, text):
    accounts = list(User.objects.values())
    response = come_in(client)
    assert response.status_code == status
    assert text in response.context["refusal"]
    assert who(client) is None
    assert list(User.objects.values()) == accounts


def test_a_first_sign_in_makes_an_account_without_a_password(client):
    page = client.get("/login/").text
    assert "Continue with Example ID" in page
    assert "gpuquota user create" not in page
    assert come_in(client, next="/tokens/").url == "/tokens/"
    assert (who(client).login, who(client).sees_all) == (GRACE, False)
    assert not User.objects.get().has_usable_password()
    assert 'name="current"' not in client.get("/account/").text
    assert client.session.get_expiry_age() > 11 * 3600


def test_it_works_with_local_login_off(client, settings):
    settings.LOCAL_LOGIN = False
    come_in(client)
    assert who(client)


@pytest.mark.parametrize("source", ["id_claims", "userinfo"])
@pytest.mark.parametrize(
    ("path", "claims"),
    [
        ("groups", {"groups": ["finance", "vision-leads", 7, None, "a\0b"]}),
        ("access.portal.roles", {"access": {"portal": {"roles": ["finance", "vision-leads"]}}}),
        ("https://example.org/groups", {"https://example.org/groups": ["finance", "vision-leads"]}),
        ("access.gpus.example.roles", {"access": {"gpus.example": {"roles": ["finance", "vision-leads"]}}}),
    ],
)
def test_groups_give_roles(vision, client, provider, settings, source, path, claims):
    settings.OIDC_GROUPS_CLAIM = path
    getattr(provider, source).update(claims)
    come_in(client)
    viewer = who(client)
    assert (viewer.is_admin, viewer.is_auditor, viewer.roles) == (False, True, {"vision": Role.LEAD})


def test_a_single_group_as_text_from_a_provider_without_userinfo(client, provider):
    provider.discovery["userinfo_endpoint"] = None
    provider.id_claims["groups"] = "ops"
    come_in(client)
    assert who(client).is_admin


def test_the_login_may_come_from_userinfo_and_another_claim(client, provider, settings):
    settings.OIDC_LOGIN_CLAIM = "preferred_username"
    assert_refused(client, 403, "no preferred_username claim")
    provider.userinfo["preferred_username"] = "O'Grace"
    come_in(client)
    assert who(client).login == "o'grace"


def test_leaving_a_group_takes_the_role_from_sessions_and_tokens(vision, client, provider):
    provider.id_claims["groups"] = ["vision-leads", "ops"]
    come_in(client)
    come_in(Client())
    _, personal = tokens.create(who(client), "mine")
    _, teams = tokens.create(who(client), "ours", team="vision")
    assert tokens.authenticate(personal)[1].is_admin
    assert tokens.authenticate(teams)
    del provider.id_claims["groups"]
    come_in(Client())
    for viewer in (who(client), tokens.authenticate(personal)[1]):
        assert (viewer.is_admin, viewer.roles) == (False, {})
    assert tokens.authenticate(teams) is None
    had = {"groups": ["ops", "vision-leads"]}
    assert audited("people") == [
        (GRACE, "sign-in", "create", GRACE, None, had),
        (GRACE, "sign-in", "update", GRACE, had, {"groups": []}),
    ]


def test_someone_who_does_not_return_lapses(client, later):
    come_in(client)
    token, secret = tokens.create(who(client), "mine")
    later(days=30)
    assert tokens.authenticate(secret)
    later(seconds=1)
    assert tokens.authenticate(secret) is None
    assert tokens.states_of([token]) == {token.id: "lapsed"}
    assert people.standing_of(User.objects.get()).state == "lapsed"
    come_in(client)
    assert tokens.authenticate(secret)


def test_an_account_that_is_off_stays_out(client):
    come_in(Client())
    User.objects.update(is_active=False)
    assert_refused(client, 403, "turned off")


@pytest.mark.parametrize("password", [None, "a long enough one"])
def test_a_local_account_is_not_taken_over_but_can_be_deleted(client, password):
    operator = Actor("operator", Via.COMMAND)
    people.save_admin(GRACE, operator, password)
    assert_refused(client, 403, "belongs to another account")
    people.delete_account(GRACE, operator)
    come_in(client)
    assert not who(client).is_admin


def test_another_subject_does_not_get_a_login_in_use(client, provider):
    come_in(Client())
    provider.id_claims["sub"] = "2"
    assert_refused(client, 403, "belongs to another account")


def test_the_same_subject_of_another_issuer_is_someone_else(client):
    come_in(Client())
    User.objects.update(provider_issuer="https://earlier.example")
    assert_refused(client, 403, "belongs to another account")


def test_a_renamed_subject_keeps_its_account_and_login(client, provider):
    User.objects.create(username="boss@example.org", role="admin")
    come_in(Client())
    provider.id_claims["email"] = "boss@example.org"
    come_in(client)
    assert (who(client).login, who(client).is_admin) == (GRACE, False)


def test_signing_in_over_a_local_session_links_nothing(ada, client):
    log_in(client=client)
    come_in(client, process="connect")
    assert who(client).login == GRACE
    assert User.objects.get(username="ada").provider_subject == ""


@pytest.mark.parametrize("verdict", [False, "false", None, "yes"])
def test_an_unverified_address_is_not_a_login(client, provider, verdict):
    provider.id_claims["email_verified"] = verdict
    provider.userinfo = {"email": "other@example.org", "email_verified": True}
    assert_refused(client, 403, "not verified")


def test_nor_is_it_one_under_another_claim(client, provider, settings):
    settings.OIDC_LOGIN_CLAIM = "preferred_username"
    provider.id_claims |= {"preferred_username": GRACE, "email_verified": False}
    assert_refused(client, 403, "not verified")


@pytest.mark.parametrize("login", ["\N{KELVIN SIGN}im@example.org", " kim@example.org", "a/b", "a\0b", "a" * 151])
def test_a_name_that_cannot_be_a_login(client, provider, login):
    provider.id_claims["email"] = login
    assert_refused(client, 403, "cannot be a login")


@pytest.mark.parametrize(
    ("source", "claims"),
    [
        ("id_claims", {"aud": "another client"}),
        ("id_claims", {"iss": "https://elsewhere.invalid"}),
        ("id_claims", {"exp": 1}),
        ("id_claims", {"exp": None}),
        ("id_claims", {"sub": None}),
        ("id_claims", {"sub": ""}),
        ("userinfo", {"sub": "2"}),
        ("token_reply", {"id_token": None}),
    ],
)
def test_claims_that_do_not_hold(client, provider, source, claims):
    getattr(provider, source).update(claims)
    assert_refused(client, 502, "failed")


@pytest.mark.parametrize("endpoint", ["token", "userinfo"])
def test_a_provider_that_fails_midway(client, provider, endpoint):
    provider.broken = {endpoint}
    assert_refused(client, 502, "failed")


def test_a_provider_that_fails_at_discovery(client, provider):
    address = way_back(client)
    provider.broken = {"openid_configuration"}
    assert client.get(address).status_code == 502
    assert client.post("/login/oidc/").status_code == 502


@pytest.mark.parametrize("change", [{"issuer": "https://elsewhere.invalid"}, {"token_endpoint": None}])
def test_a_discovery_document_that_does_not_hold(client, provider, change):
    provider.discovery = change
    assert client.post("/login/oidc/").status_code == 502


def test_a_wrong_secret_is_explained_in_the_log_only(client, settings, caplog):
    settings.OIDC_CLIENT_SECRET = "mistyped"
    assert "invalid_client" not in come_in(client).text
    assert "invalid_client" in caplog.text
    assert "mistyped" not in caplog.text


@pytest.mark.parametrize(("error", "status", "text"), [("access_denied", 403, "cancelled"), ("other", 502, "failed")])
def test_the_provider_says_no(client, provider, error, status, text):
    provider.error = error
    assert_refused(client, status, text)


def test_the_way_back_works_once_and_in_the_same_browser(client):
    address, other = way_back(client), Client()
    assert other.get(address).status_code == 400
    assert other.get("/login/oidc/callback/").status_code == 400
    assert who(other) is None
    assert client.get(address).status_code == 302
    assert client.get(address).status_code == 400


def test_a_code_from_another_sign_in_fails_pkce(client):
    theirs, mine = (parse_qs(urlsplit(way_back(browser)).query) for browser in (Client(), client))
    assert client.get("/login/oidc/callback/", {"code": theirs["code"], "state": mine["state"]}).status_code == 502
    assert who(client) is None


@pytest.mark.parametrize("target", ELSEWHERE)
def test_next_stays_on_the_portal(client, target):
    assert come_in(client, next=target).url == "/"


def test_the_request_uses_the_public_url_and_nothing_from_the_query(client, settings):
    settings.PUBLIC_URL = "https://gpus.example"
    asked = parse_qs(urlsplit(client.post("/login/oidc/?scope=more&auth_params=redirect_uri%3Dx").url).query)
    assert asked["redirect_uri"] == ["https://gpus.example/login/oidc/callback/"]
    assert sorted(asked["scope"][0].split()) == ["email", "openid", "profile"]


def test_abandoned_sign_ins_are_cleared(later):
    Client().post("/login/oidc/")
    later(minutes=11)
    Client().post("/login/oidc/")
    assert Session.objects.count() == 1


def test_only_a_form_of_ours_starts_it(client):
    assert client.get("/login/oidc/").status_code == 405
    assert Client(enforce_csrf_checks=True).post("/login/oidc/").status_code == 403


def test_without_a_provider_the_routes_are_not_found(client, settings):
    settings.OIDC_ISSUER = ""
    assert client.post("/login/oidc/").status_code == 404
    assert client.get("/login/oidc/callback/").status_code == 404
