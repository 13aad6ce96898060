"""A page that was opened earlier overwrites nothing unseen, and an error keeps what was typed."""

import pytest
from django.test import Client

from quotas.access.models import Token, User
from quotas.accounts import services as people
from quotas.accounts import tokens
from quotas.billing.models import PriceCorrection
from quotas.grants import services as requests
from quotas.grants.models import QuotaRequest
from quotas.ledger.state import current_policy
from quotas.notifications import services as destinations
from quotas.notifications.models import Destination
from tests.cast import HOOK
from tests.pages.tabs import BROWSER, Tab
from tests.pages.test_sending_twice import PASSWORD, PASSWORDS, PRICE
from tests.policy.documents import apply, exported, names

ADDRESS = "json://other.invalid/top-secret"
LONG_NOTE = "\r\n".join(["x" * 90] * 10 + ["x" * 88])  # 998 characters, as a browser counts


def phase(cast):
    return QuotaRequest.objects.get(id=cast.request.id).phase_at(cast.world.clock.now)


def request_page(cast, login):
    return Tab(cast.browser(login), f"/requests/{cast.request.id}/")


@pytest.fixture
def destination(cast):
    return destinations.create(cast.viewer("admin"), **HOOK)


def test_an_old_account_form_restores_neither_a_role_nor_an_account(cast):
    admin = cast.viewer("admin")
    people.update_account(admin, "member", role="admin")
    tab = Tab(cast.browser("admin"), "/people/member/edit/")
    people.update_account(admin, "member", role="", active=False)
    tab.press("Save", {"email": "new@example.org"})
    user = User.objects.get(username="member")
    assert (user.email, user.role, user.is_active) == ("new@example.org", "", False)
    assert "It stays: not ticked" in tab.text


def test_the_second_editor_of_a_role_is_told_and_may_then_overrule(cast):
    tab = Tab(cast.browser("admin"), "/people/member/edit/")
    people.update_account(cast.viewer("admin"), "member", role="auditor")
    assert "It is now: Auditor" in tab.press("Save", {"role": "admin"}).text
    assert User.objects.get(username="member").role == "auditor"
    tab.press("Save")
    assert User.objects.get(username="member").role == "admin"


def test_an_old_mail_form_keeps_a_newer_address_and_an_error_keeps_the_form(cast, settings):
    settings.EMAIL_HOST = "mail.invalid"
    tab = Tab(cast.browser("admin"), "/account/")
    people.update_account(cast.viewer("admin"), "admin", email="new@example.org")
    tab.press("Save choice", {"kinds": "idle"})
    assert User.objects.get(username="admin").email == "new@example.org"
    tab.press("Save choice", {"email": "no@address", "kinds": "budget"})
    _, values = tab.fill("Save choice")
    assert ("valid email" in tab.text, values["email"], values["kinds"]) == (True, ["no@address"], ["budget"])
    assert tab.fill("Change password")[0] == "/account/"


def test_an_old_destination_form_keeps_what_another_changed(cast, destination):
    renaming, readdressing = (Tab(cast.browser("admin"), f"/notifications/{destination.id}/edit/") for _ in range(2))
    destinations.update(cast.viewer("admin"), destination.id, team="sales", kinds=["idle"], address=ADDRESS)
    renaming.press("Save", {"name": "renamed"})
    assert "Someone changed this" in readdressing.press("Save", {"address": "json://third.invalid/"}).text
    assert Destination.objects.values_list("name", "team", "kinds", "address").get() == (
        "renamed",
        "sales",
        ["idle"],
        ADDRESS,
    )
    readdressing.press("Save")
    assert Destination.objects.values_list("name", "address").get() == ("renamed", "json://third.invalid/")


def test_a_new_address_outlives_an_error_without_being_shown(cast, destination):
    tab = Tab(cast.browser("admin"), f"/notifications/{destination.id}/edit/")
    tab.press("Save", {"address": ADDRESS, "name": ""}).press("Save", {"name": "a://b"})
    assert "top-secret" not in tab.reply.text
    assert "is saved" not in Tab(tab.browser, tab.address).press("Save", {"name": "x", "address.kept": "lost"}).text
    assert "is saved" in tab.press("Save", {"name": "chat"}).text
    assert Destination.objects.get().address == ADDRESS


def test_a_refused_secret_is_refused_again_and_a_good_password_outlives_an_error(cast, destination):
    tab = Tab(cast.browser("admin"), f"/notifications/{destination.id}/edit/")
    assert "is saved" not in tab.press("Save", {"address": "two words"}).press("Save").text
    tab.open("/people/member/edit/")
    assert PASSWORD not in tab.press("Save", {"password": PASSWORD, "email": "no@address"}).reply.text
    tab.press("Save", {"email": ""})
    assert User.objects.get(username="member").check_password(PASSWORD)


def test_a_form_whose_object_is_gone_shows_what_was_typed_but_no_secret(cast, destination):
    tab = Tab(cast.browser("admin"), f"/notifications/{destination.id}/edit/")
    destinations.delete(cast.viewer("admin"), destination.id)
    tab.press("Save", {"name": "A long name", "address": ADDRESS})
    assert (tab.reply.status_code, "A long name" in tab.text, "top-secret" in tab.reply.text) == (404, True, False)


def test_an_old_page_deletes_no_destination_that_has_changed(cast, destination):
    tab = Tab(cast.browser("admin"), f"/notifications/{destination.id}/delete/")
    destinations.update(cast.viewer("admin"), destination.id, name="on call")
    assert "on call" in tab.press("Delete destination").text
    assert Destination.objects.exists()
    tab.open(f"/notifications/{destination.id}/delete/")
    assert "on call is deleted" in tab.press("Delete destination").text


@pytest.mark.parametrize(
    "change",
    [
        lambda cast: requests.approve(cast.viewer("lead"), cast.request.id),
        lambda cast: tokens.create(cast.viewer("lead"), "ci", team="vision"),
        lambda cast: destinations.create(cast.viewer("admin"), **HOOK, team="vision"),
    ],
    ids=["grant", "token", "destination"],
)
def test_an_old_page_deletes_no_team_that_has_gained_something(cast, change):
    tab = Tab(cast.browser("admin"), "/policy/delete/teams/vision/")
    change(cast)
    assert tab.press("Delete").reply.status_code == 409
    assert "vision" in [team.name for team in current_policy().teams]


def test_a_price_correction_does_not_cover_one_that_was_not_seen(cast):
    first, second = (Tab(cast.browser("admin"), "/reports/prices/correct/") for _ in range(2))
    second.press("Correct the price", PRICE | {"reason": ""})
    first.press("Correct the price", PRICE)
    second.press("Correct the price", {"per_hour": "3", "reason": "Mine"})
    assert ("A typo" in second.text, "Mine" in second.text, PriceCorrection.objects.count()) == (True, True, 1)
    second.press("Send it anyway")
    assert PriceCorrection.objects.latest("id").per_hour == 3


def test_withdraw_on_an_old_page_ends_no_grant(cast):
    tab = request_page(cast, "member")
    requests.approve(cast.viewer("lead"), cast.request.id)
    tab.press("Withdraw")
    assert (phase(cast), "Nothing was withdrawn" in tab.text) == ("active", True)


def test_ending_a_grant_asks_first_and_the_page_says_who_did(cast):
    requests.approve(cast.viewer("admin"), cast.request.id)
    address, _ = request_page(cast, "lead").fill("End the grant now")
    tab, late = Tab(cast.browser("lead"), address), Tab(cast.browser("member"), address)
    assert ("cannot be undone" in tab.text, phase(cast)) == (True, "active")
    tab.press("End the grant")
    assert phase(cast) == "ended"
    assert "Ended by lead" in late.press("End the grant").text


@pytest.mark.parametrize(("button", "outcome"), [("Decline", "declined"), ("Approve", "active")])
def test_a_line_break_counts_as_one_character(cast, button, outcome):
    request_page(cast, "lead").press(button, {"note": LONG_NOTE})
    assert (phase(cast), len(QuotaRequest.objects.get().note)) == (outcome, 998)


def test_a_note_outlives_a_refusal(cast):
    tab = request_page(cast, "lead").press("Decline", {"note": "x" * 1001, "gpus": ""})
    assert (phase(cast), tab.fill("Decline")[1]["note"]) == ("pending", ["x" * 1001])
    requests.withdraw(cast.viewer("member"), cast.request.id)
    tab.press("Decline", {"note": "Not this week"})
    assert ("no longer open" in tab.text, "Not this week" in tab.text) == (True, True)


def test_until_before_from_is_named_and_the_form_stays(cast):
    dates = {"since": "2030-02-01T00:00", "until": "2030-01-15T00:00"}
    assert "after the start" in request_page(cast, "lead").press("Check that it fits", dates).text
    tab = Tab(cast.browser("admin"), "/reports/?from=2029-12-20T00:00&to=2029-12-10T00:00&under=sales")
    _, values = tab.fill("Show")
    assert (tab.reply.status_code, "ends before it starts" in tab.text) == (400, True)
    assert (values["from"], values["under"]) == (["2029-12-20T00:00"], ["sales"])


@pytest.fixture
def older_tab(cast):
    """Its browser has signed in again since."""
    cast.users["member"].set_password(PASSWORD)
    cast.users["member"].save()
    browser, account = Client(enforce_csrf_checks=True), {"username": "member", "password": PASSWORD}
    Tab(browser, "/login/").press("Sign in", account)
    tab = Tab(browser, "/requests/new/")
    Tab(browser, "/").press("Sign out").press("Sign in", account)
    return tab


def test_signing_out_from_an_older_tab_signs_out_but_another_site_cannot(older_tab):
    browser, form = older_tab.browser, older_tab.fill("Sign out")
    browser.post(*form, headers=BROWSER | {"Origin": "http://elsewhere.invalid"})
    assert browser.get("/account/").status_code == 200
    assert older_tab.send(*form).address == "/login/"
    assert browser.get("/account/").status_code == 302


def test_a_form_in_an_older_tab_can_be_sent_again_but_not_one_from_another_site(older_tab):
    form = older_tab.fill("Send the request", {"reason": "A deadline"})
    assert "A deadline" not in older_tab.browser.post(*form, headers={"Origin": "http://elsewhere.invalid"}).text
    assert ("A deadline" in older_tab.send(*form).text, QuotaRequest.objects.count()) == (True, 1)
    assert "Your request is sent" in older_tab.press("Send it again").text


def test_a_form_outlives_its_session(cast):
    tab = Tab(cast.browser("member"), "/requests/new/")
    tab.browser.logout()
    assert "You are signed out" in tab.press("Send the request", {"reason": "A deadline"}).text
    tab.browser.force_login(cast.users["member"])
    assert "A deadline" in tab.press("Send it again").text
    assert QuotaRequest.objects.count() == 2


def test_a_form_that_is_sent_again_after_signing_in_is_still_as_old_as_its_page(cast):
    tab = Tab(cast.browser("admin"), "/reports/prices/correct/")
    Tab(cast.browser("admin"), "/reports/prices/correct/").press("Correct the price", PRICE)
    tab.browser.logout()
    tab.press("Correct the price", PRICE | {"per_hour": "3"})
    tab.browser.force_login(cast.users["admin"])
    assert ("out of date" in tab.press("Send it again").text, PriceCorrection.objects.count()) == (True, 1)


def test_an_old_preview_prunes_no_team_that_has_gained_something(cast):
    document = exported()
    apply("teams: [{name: short-lived}]")
    tab = Tab(cast.browser("admin"), "/policy/document/").press("Preview", {"document": document, "prune": "on"})
    tokens.create(cast.viewer("admin"), "ci", team="short-lived")
    assert "ci is revoked" in tab.press("Save").text
    assert ("short-lived" in names("teams"), Token.objects.get(name="ci").revoked_at) == (True, None)
    assert "Saved." in tab.press("Save").text
    assert "short-lived" not in names("teams")


@pytest.mark.parametrize("is_script", [False, True])
def test_an_old_page_revokes_no_token_that_it_did_not_list(cast, is_script):
    token, secret = tokens.create(cast.viewer("member"), "laptop")
    tab = Tab(cast.browser("member"), f"/tokens/{token.id}/revoke/")
    tokens.create(tokens.authenticate(secret)[1], "nightly")
    if is_script:
        tab.browser.post(tab.address)
    else:
        assert "nightly" in tab.press("Revoke token").text
        assert not Token.objects.exclude(revoked_at=None).exists()
        tab.press("Revoke token")
    assert Token.objects.exclude(revoked_at=None).count() == 2


def test_the_page_that_sends_again_carries_a_secret_sealed(cast):
    tab = Tab(cast.browser("admin"), "/people/new/")
    tab.browser.logout()
    assert PASSWORD not in tab.press("Create account", {"username": "grace", "password": PASSWORD}).reply.text
    tab.browser.force_login(cast.users["admin"])
    tab.press("Send it again")
    assert User.objects.get(username="grace").check_password(PASSWORD)


def test_the_page_that_sends_again_drops_ones_own_passwords(older_tab):
    form = Tab(older_tab.browser, "/account/").fill("Change password", PASSWORDS | {"csrfmiddlewaretoken": "x" * 64})
    assert older_tab.send(*form).fill("Send it again")[1].keys() == {"csrfmiddlewaretoken", "submission"}


def test_one_form_corrects_several_periods_unless_they_overlap(cast):
    tab = Tab(cast.browser("admin"), "/reports/prices/correct/")
    days = [{"since": f"2029-12-0{first}T00:00", "until": f"2029-12-0{first + 2}T00:00"} for first in (3, 5, 1, 4)]
    replies = [tab.browser.post(*tab.fill("Correct the price", PRICE | period)) for period in days]
    assert [reply.status_code for reply in replies] == [302, 302, 302, 409]


def test_one_form_saves_each_value_that_it_is_sent_with(cast):
    tab = Tab(cast.browser("admin"), "/people/member/edit/")
    for role in ("admin", "", "admin", "auditor"):
        password = f"{PASSWORD} for {role}"
        assert tab.browser.post(*tab.fill("Save", {"role": role, "password": password})).status_code == 302
        user = User.objects.get(username="member")
        assert (user.role, user.check_password(password)) == (role, True)
