from datetime import timedelta

from django.utils import timezone

from quotas.access.models import User
from tests.api.calls import places


def test_a_token_is_shown_once_and_works_until_revoked(api):
    member = api("member")
    made = member.post("tokens/", {"name": "laptop", "read_only": True}, 201)
    bearer = {"authorization": f"Bearer {made['secret']}"}
    assert api("anonymous").get("me/", **bearer)["read_only"]
    listed = member.get("tokens/")
    assert (listed["results"][0]["login"], listed["results"][0]["hint"]) == ("member", made["secret"][-4:])
    assert made["secret"] not in str(listed)
    assert member.post(f"tokens/{made['id']}/revoke/")["state"] == "revoked"
    api("anonymous").get("me/", 401, **bearer)


def test_a_token_cannot_make_one_that_outlives_it(api):
    member = api("member", expires_at=timezone.now() + timedelta(days=1))
    assert places(member.post("tokens/", {"name": "for ever"}, 400)) == ["expires_at"]
    member.post("tokens/", {"name": "as long", "expires_at": member.get("me/")["token_expires_at"]}, 201)


def test_an_accounts_life(admin):
    made = admin.post("people/", {"login": "Ada@example.com", "role": "auditor", "password": "a long enough one"}, 201)
    assert (made["login"], made["role"], "password" in str(made)) == ("ada@example.com", "auditor", False)
    assert User.objects.get(username=made["login"]).check_password("a long enough one")
    admin.post("people/", {"login": "ada@example.com"}, 409)
    assert admin.call("PATCH", "people/ada@example.com/", {"role": "none"})["role"] == "none"
    assert admin.get("people/ada@example.com/") in admin.get("people/")["results"]


def test_turning_an_account_off_ends_its_tokens(api, admin):
    member = api("member")
    assert admin.call("PATCH", "people/member/", {"active": False})["active"] is False
    member.get("me/", 401)
    admin.call("PATCH", "people/admin/", {"active": False}, 409)


def test_a_role_from_the_providers_groups_is_told_apart(admin, settings):
    settings.OIDC_AUDITOR_GROUPS = ["finance"]
    User.objects.filter(username="viewer").update(provider_groups=["finance"])
    person = admin.get("people/viewer/")
    assert (person["role"], person["effective_role"], person["lapsed"]) == ("none", "auditor", False)


def test_faults_in_an_account(admin):
    for key, value in [("login", "a b"), ("login", "a" * 200), ("login", ""), ("password", "x"), ("role", "root")]:
        assert set(places(admin.post("people/", {"login": "ada", key: value}, 400))) == {key}
