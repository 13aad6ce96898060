"""Destinations through the pages and the API, and Apprise against a real HTTP server."""

import logging

import pytest

from quotas.access.models import User
from quotas.accounts import services as people
from quotas.accounts.id_token import verified_address
from quotas.audit.models import AuditEntry
from quotas.notifications import senders
from quotas.notifications import services as destinations
from quotas.notifications.models import Delivery, Destination
from quotas.notifications.outbox import notify
from quotas.notifications.rules import KINDS
from tests.api.calls import Api, places
from tests.notifications import servers
from tests.notifications.conftest import failures
from tests.world import team

SECRET = "t0ps3cret"


@pytest.fixture
def admin(cast, work):
    work()  # the cast's own request goes nowhere
    return Api(cast.api("admin"))


@pytest.fixture
def add(admin, hook):
    def add(name, options="", **terms):
        return admin.post(
            "destinations/", {"name": name, "address": f"json://{hook.host}/{name}{options}", **terms}, 201
        )

    return add


def test_each_gets_its_teams_and_kinds(add, hook, work):
    add("all")
    add("research", team="research")
    add("idle", team="vision", kinds=["idle"])
    for kind, about in [
        ("idle", "vision"),
        ("budget", "vision"),
        ("idle", "research"),
        ("idle", "sales"),
        ("sync", ""),
    ]:
        notify(kind, about, about, f"{kind} {about}".strip(), "Body")
    work()
    work(after=3600)
    heard = {name: [call["title"] for path, call in hook.calls if path == f"/{name}"] for name in ("research", "idle")}
    assert heard == {"research": ["idle vision", "budget vision", "idle research"], "idle": ["idle vision"]}
    assert len(hook.calls) == 9


def test_text_stays_text_in_chat_and_pages(cast, admin, add, hook, work):
    add("hook")
    admin.post("destinations/", {"name": "<script>", "address": f"mmost://{hook.host}/token"}, 201)
    notify("reclaim", "1", "vision", "<script>=1+1", "<script> @channel me@example.org")
    work()
    calls = dict(hook.calls)
    assert calls["/hook"]["message"] == "<script> @\N{ZERO WIDTH SPACE}channel me@example.org"
    assert "@channel" not in calls["/hooks/token"]["text"]
    for path in ("", "deliveries/"):
        shown = cast.browser("admin").get(f"/notifications/{path}").text
        assert "&lt;script&gt;" in shown
        assert "<script>" not in shown


@pytest.mark.parametrize("status", [500, 307])
def test_a_failure_is_shown_and_retried_and_the_secret_never_comes_out(cast, admin, hook, work, caplog, status):
    caplog.set_level(logging.INFO)
    browser, hook.status = cast.browser("admin"), status
    form = {
        "name": "hook",
        "address": f"json://u:{SECRET}@{hook.host}/{SECRET}?optional=yes&retry=3",
        "kinds": [*KINDS],
    }
    refused = browser.post("/notifications/new/", form | {"name": ""})
    browser.post("/notifications/new/", form)
    number = Destination.objects.get(kinds=[]).id
    browser.post(f"/notifications/{number}/edit/", form | {"address": "", "name": "renamed"})
    notify("reclaim", "1", "vision", "Subject", "Body")
    work()
    shown = admin.get(f"destinations/{number}/")
    assert (shown["name"], shown["state"], shown["waiting"]) == ("renamed", "failing", 1)
    assert (shown["error"], len(hook.calls)) == (f"The service answered {status}.", 1)

    assert failures(admin) == [f"Notifications do not reach renamed. The service answered {status}."]
    assert not failures(Api(cast.api("lead")))

    pages = ["/", "/notifications/", "/notifications/deliveries/", f"/notifications/{number}/edit/", "/audit/"]
    texts = [refused.text, caplog.text, *(browser.get(path).text for path in [*pages, "/policy/export/"])]
    texts += [str(admin.get(path)) for path in ("destinations/", "deliveries/", "audit/")]
    assert not [text for text in texts if SECRET in text]

    hook.status = 200
    work(after=60)
    assert admin.get(f"destinations/{number}/")["state"] == "working"
    assert not failures(admin)
    assert [path for path, _ in hook.calls] == [f"/{SECRET}"] * 2


def test_a_service_that_hangs_times_out(admin, work, monkeypatch):
    monkeypatch.setattr(senders, "TIMEOUT", 0.1)
    with servers.silent_server() as server:
        admin.post(
            "destinations/", {"name": "a", "address": "json://{}:{}/?rto=900".format(*server.getsockname())}, 201
        )
        notify("reclaim", "1", "vision", "Subject", "Body")
        work()
    assert admin.column("deliveries/?state=pending", "error") == ["The service did not answer in time."]


def test_a_test_is_tried_once_and_a_new_address_takes_what_waits(cast, admin, add, hook, work):
    number, hook.status = add("old")["id"], 404
    for _ in range(2):
        cast.browser("admin").post(f"/notifications/{number}/test/")
    work()
    notify("reclaim", "1", "vision", "Subject", "Body")
    work()
    assert admin.column("deliveries/", "state") == ["pending", "failed"]
    hook.status = 200
    admin.patch(f"destinations/{number}/", {"address": f"json://{hook.host}/new"})
    work()
    assert [path for path, _ in hook.calls] == ["/old", "/old", "/new"]
    assert AuditEntry.objects.latest("id").after["address"] == "replaced"


def test_a_list_is_mailed_and_its_address_only_once(mailbox, admin, work):
    mailbox.take()
    for name in ("list", "member"):
        admin.post("destinations/", {"name": name, "address": f"{name}@example.org"}, 201)
    notify("reclaim", "1", "vision", "Subject", "Body")
    work()
    assert mailbox.take().keys() == {"list", "member"}


def test_bad_input_is_refused_in_its_place(admin):
    bad = [
        *(("address", f"{scheme}://{SECRET}") for scheme in ("syslog", "dbus", "file", "mailto", "https", "slack")),
        ("address", f"discord://{'1' * 20}/{SECRET * 8}?template=message.json"),
        ("address", f"json://localhost/{SECRET} syslog://"),
        ("address", f"json://[{SECRET}"),
        ("address", f"{SECRET}@example.org"),  # there is no mail server
        ("address", ""),
        ("name", f"json://{SECRET}"),
        ("name", "taken"),
        ("team", "nobody"),
        ("kinds", ["gossip"]),
    ]
    good = {"name": "new", "address": "json://localhost/"}
    admin.post("destinations/", good | {"name": "taken"}, 201)
    for place, value in bad:
        error = admin.post("destinations/", good | {place: value}, 400)
        assert (places(error), SECRET in str(error), Destination.objects.count()) == ([place], False, 1), value


@pytest.mark.parametrize(
    ("address", "service"),
    [
        ("slack://TAAAAAAAA/BAAAAAAAA/CCCCCCCCCCCC", "Slack"),
        ("https://hooks.slack.com/services/TAAAAAAAA/BAAAAAAAA/CCCCCCCCCCCC", "Slack"),
        (f"https://discord.com/api/webhooks/{'1' * 20}/{'a' * 64}", "Discord"),
        ("workflows://host.example/abc123/signature", "Power Automate"),
        ("gchat://space/key/token", "Google Chat"),
    ],
)
def test_the_forms_examples_are_read(address, service):
    assert service in senders.service_of(address)


def test_a_destination_outlives_an_edit_of_its_team_and_not_its_deletion(cast, admin, add):
    number = add("sales", team="sales")["id"]
    cast.world.apply(teams=[team("sales", t4=3)])
    assert admin.patch(f"destinations/{number}/", {"kinds": ["idle"]})["team"] == "sales"
    assert admin.patch(f"destinations/{add('moved', team='sales')['id']}/", {"team": None})["team"] is None
    admin.call("DELETE", "teams/sales/", if_match="*")
    assert admin.column("destinations/", "name") == ["moved"]


@pytest.mark.parametrize("login", ["auditor", "lead", "admin"])
def test_only_admins_write_and_auditors_also_read(cast, login):
    number = destinations.create(cast.viewer("admin"), "hook", "json://localhost/", "vision").id
    api, form = Api(cast.api(login, read_only=login == "admin")), {"name": "new", "address": "json://localhost/"}
    for path in ("destinations/", f"destinations/{number}/", "deliveries/"):
        api.get(path, 403 if login == "lead" else 200)
    api.post("destinations/", form, 403)
    api.patch(f"destinations/{number}/", form, 403)
    api.post(f"destinations/{number}/test/", None, 403)
    api.call("DELETE", f"destinations/{number}/", status=403)
    browser = cast.browser(login)
    for path in ("", "deliveries/"):
        assert browser.get(f"/notifications/{path}").status_code == (403 if login == "lead" else 200)
    for path in ("new", f"{number}/edit", f"{number}/test", f"{number}/delete"):
        reply = browser.post(f"/notifications/{path}/", form | {"name": path, "kinds": ["idle"]})
        assert reply.status_code == (302 if login == "admin" else 403)
    assert list(Destination.objects.values_list("name", flat=True)) == ["new" if login == "admin" else "hook"]
    assert not Delivery.objects.exists()


def test_an_address_comes_from_the_login_or_the_providers_verified_claim(db):
    user = User.objects.create(username="ada@example.org")
    people.take_verified_address(user, verified_address({"email": "typed@example.org"}, {"email_verified": True}))
    assert people.address_of(User.objects.get()) == "ada@example.org"
    people.take_verified_address(user, verified_address({}, {"email": "a@example.org", "email_verified": "true"}))
    assert people.address_of(User.objects.get()) == "a@example.org"
