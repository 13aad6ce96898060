import pytest
from django.contrib.sessions.models import Session
from django.test import Client, RequestFactory

from quotas.access.models import PasswordAttempt, User
from quotas.accounts import services as people
from quotas.accounts import sign_in
from quotas.accounts.sessions import address_of
from quotas.audit.models import Via
from quotas.audit.services import Actor
from tests.accounts.helpers import ELSEWHERE, PASSWORD, log_in, who

COMMAND = "gpuquota user create --admin NAME"
OPERATOR = Actor("operator", Via.COMMAND)


def test_the_page_names_the_command_until_someone_has_a_password(db, client):
    people.save_admin("robot", OPERATOR)
    assert COMMAND in client.get("/login/").text
    assert log_in("robot", "").status_code == 200
    people.save_admin("Ada", OPERATOR, PASSWORD)
    assert COMMAND not in client.get("/login/").text


def test_in_with_any_capitals_and_out_again(ada, client):
    assert log_in(" ADA ", client=client, next="/tokens/?show=all").url == "/tokens/?show=all"
    assert who(client).login == "ada"
    assert client.get("/login/").url == "/"
    assert client.get("/logout/").status_code == 405
    assert client.post("/logout/").url == "/login/"
    assert who(client) is None


@pytest.mark.parametrize(("login", "password"), [("ada", "wrong"), ("nobody", PASSWORD), ("off", PASSWORD)])
def test_every_refusal_reads_the_same(ada, client, login, password):
    User.objects.create_user("off", password=PASSWORD, is_active=False)
    response = log_in(login, password, client=client)
    assert response.context["refusal"] == "The login or the password is wrong."
    assert password not in response.text.replace("is wrong", "")
    assert who(client) is None


@pytest.mark.parametrize("login", ["", "a\0b", "a" * 151])
def test_a_malformed_login_is_a_form_error(db, login):
    assert "username" in log_in(login).context["form"].errors


def test_the_form_needs_its_csrf_token(ada):
    assert log_in(client=Client(enforce_csrf_checks=True)).status_code == 403


@pytest.mark.parametrize("target", ELSEWHERE)
def test_next_stays_on_the_portal(ada, client, target):
    assert log_in(client=client, next=target).url == "/"
    assert client.get("/login/", {"next": target}).url == "/"


def test_with_local_login_off_the_right_password_is_refused(ada, client, settings):
    settings.LOCAL_LOGIN = False
    page = client.get("/login/").text
    assert 'name="password"' not in page
    assert "GPUQUOTA_LOCAL_LOGIN" in page
    assert log_in(client=client).status_code == 403
    assert who(client) is None


def test_a_session_ends_after_twelve_hours_of_use_and_is_cleared(ada, client, later):
    log_in(client=client)
    later(hours=11)
    client.post("/account/", {"current": PASSWORD, "password": "another long one", "again": "another long one"})
    assert who(client)
    later(hours=1, seconds=1)
    assert who(client) is None
    log_in(password="another long one")
    assert Session.objects.count() == 1


def test_guessing_is_stopped_and_told_how_long_to_wait(ada, later):
    for _ in range(sign_in.MAX_PER_PAIR):
        assert log_in("ADA", "wrong").status_code == 200
    later(minutes=3)
    refused = log_in()
    assert (refused.status_code, refused["Retry-After"]) == (429, "720")
    assert "Try again in 12 minutes." in refused.text
    assert log_in(address="192.0.2.2").status_code == 302
    assert log_in().status_code == 429
    later(minutes=12)
    assert log_in().status_code == 302


@pytest.mark.parametrize("login", ["ada", "nobody"])
def test_one_login_from_many_addresses(ada, login):
    for host in range(sign_in.MAX_PER_LOGIN):
        assert sign_in.check_password(login, "wrong", f"198.51.100.{host}") is None
    assert log_in(login).status_code == 429


def test_many_logins_from_one_address_and_a_good_one_between(ada):
    for number in range(sign_in.MAX_PER_ADDRESS - 1):
        sign_in.check_password(f"guess{number}", "wrong", "192.0.2.1")
    assert log_in().status_code == 302
    assert log_in("last", "wrong").status_code == 200
    assert log_in().status_code == 429
    assert log_in(address="192.0.2.2").status_code == 302


def test_guesses_still_being_checked_count(ada, monkeypatch):
    checked = []

    def overlap(**credentials):
        checked.append(credentials)
        sign_in.check_password("ada", "wrong", "192.0.2.1")

    monkeypatch.setattr(sign_in, "authenticate", overlap)
    assert log_in(password="wrong").status_code == 429
    assert len(checked) == sign_in.MAX_PER_PAIR


def test_guesses_that_arrive_between_the_look_and_the_write_count(ada, monkeypatch):
    save = PasswordAttempt.save

    def overtaken(attempt):
        for _ in range(sign_in.MAX_PER_PAIR):
            save(PasswordAttempt(login_digest=attempt.login_digest, address=attempt.address, at=attempt.at))
        save(attempt)

    monkeypatch.setattr(PasswordAttempt, "save", overtaken)
    assert log_in().status_code == 429
    assert PasswordAttempt.objects.count() == sign_in.MAX_PER_PAIR


def test_attempts_do_not_pile_up_or_keep_what_was_typed(db, later):
    for _ in range(sign_in.MAX_PER_PAIR + 3):
        log_in("typed-here", "wrong")
    assert PasswordAttempt.objects.count() == sign_in.MAX_PER_PAIR
    assert "typed-here" not in str(list(PasswordAttempt.objects.values()))
    later(minutes=15)
    log_in("other", "wrong", "192.0.2.2")
    assert PasswordAttempt.objects.count() == 1


def test_a_new_password_lifts_the_wait(db):
    for _ in range(sign_in.MAX_PER_PAIR):
        log_in()
    people.save_admin("ada", OPERATOR, PASSWORD)
    assert log_in().status_code == 302


@pytest.mark.parametrize(
    ("proxies", "header", "expected"),
    [
        (0, "192.0.2.7", "198.51.100.1"),
        (1, "192.0.2.9, 192.0.2.7", "192.0.2.7"),
        (2, "192.0.2.9, 192.0.2.7, 198.51.100.2", "192.0.2.7"),
        (2, "192.0.2.7", "198.51.100.1"),
        (1, "", "198.51.100.1"),
        (1, "unknown", "198.51.100.1"),
        (1, "192.0.2.7:5000", "192.0.2.7"),
        (1, "::ffff:192.0.2.7", "192.0.2.7"),
        (1, "2001:db8::1:2", "2001:db8::/64"),
        (1, "[2001:db8::1]:5000", "2001:db8::/64"),
    ],
)
def test_the_clients_address(settings, proxies, header, expected):
    settings.PROXY_COUNT = proxies
    request = RequestFactory().get("/", REMOTE_ADDR="198.51.100.1", headers={"X-Forwarded-For": header})
    assert address_of(request) == expected
