"""Double clicks, Back and reload in a real browser, against two web servers on one database and no cluster."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect

from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import HOST, answers, free_port, wait_until_ready
from tests.chromium import chromium
from tests.pages.forms import values_of

PASSWORD = "a long test password"
PATIENCE = 60_000

expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    portal = Portal(tmp_path_factory.mktemp("forms"), Path("/nonexistent"))
    portal.output("user", "create", "--admin", "admin", "--password-stdin", input=PASSWORD)
    portal.apply({"teams": [{"name": name, "quotas": [{"model": "any", "limit": 2}]} for name in ("audio", "vision")]})
    portal.replicas = [f"http://{HOST}:{port}" for port in (portal.port, free_port())]
    try:
        servers = {url: portal.spawn("web", f"--port={url.rpartition(':')[2]}") for url in portal.replicas}
        for url, server in servers.items():
            wait_until_ready(server, portal.directory / "web.log", lambda url=url: answers(f"{url}/healthz"))
        yield portal
    finally:
        portal.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def sign_in(browser, portal):
    contexts = []

    def sign_in(**options):
        contexts.append(browser.new_context(base_url=portal.url, **options))
        contexts[-1].set_default_timeout(PATIENCE)
        page = contexts[-1].new_page()
        page.goto("/tokens/")
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="API tokens")).to_be_visible()
        return page

    yield sign_in
    for context in contexts:
        context.close()


def database(portal):
    return closing(sqlite3.connect(portal.directory / "data" / "gpuquota.sqlite3", timeout=60))


def count(portal, table, **where):
    ((column, value),) = where.items()
    with database(portal) as connection:
        return connection.execute(f"SELECT count(*) FROM quotas_{table} WHERE {column} = ?", [value]).fetchone()[0]


def double_click(portal, page, button):
    """The database is locked meanwhile, so that both clicks are sent before either is answered."""
    posts = []
    page.on("request", lambda call: call.method == "POST" and posts.append(call))
    target = page.get_by_role("button", name=button, exact=True)
    target.scroll_into_view_if_needed()
    box, devtools = target.bounding_box(), page.context.new_cdp_session(page)
    place = {"x": box["x"] + 5, "y": box["y"] + 5, "button": "left", "clickCount": 1}
    with database(portal) as connection:
        connection.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            with page.expect_request(lambda call: call.method == "POST"):
                for kind in ("mousePressed", "mouseReleased"):
                    devtools.send("Input.dispatchMouseEvent", {"type": kind, **place})
    assert len(posts) == 2


@pytest.mark.parametrize("script", [True, False], ids=["with JavaScript", "without"])
def test_double_clicks_back_and_reload(portal, sign_in, script):
    page, name = sign_in(java_script_enabled=script), f"new-{script}".lower()
    page.get_by_label("Name").fill(name)
    double_click(portal, page, "Create token")
    expect(page.locator("#secret")).to_contain_text("gq_")
    page.reload()
    page.go_back()
    assert count(portal, "token", name=name) == 1

    page.goto("/policy/new/teams/")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).to_contain_text(name)
    page.reload()
    double_click(portal, page, "Save")
    expect(page).to_have_url(f"/teams/{name}/")
    expect(page.locator(".alert:visible")).to_have_text(["Saved."])
    page.go_back()
    expect(page.get_by_label("Name", exact=True)).to_have_value(name)

    page.goto(f"/policy/delete/teams/{name}/")
    double_click(portal, page, "Delete")
    expect(page.get_by_text(f"Deleted the team {name}.")).to_be_visible()


def test_one_form_sent_to_two_replicas_at_once_files_one_request(portal, sign_in):
    page = sign_in()
    page.goto("/requests/new/")
    values = values_of(page.locator("main form").evaluate("form => form.outerHTML")) | {"reason": "At once"}
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}

    def send(url):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(f"{url}/requests/new/", values, cookies=cookies, allow_redirects=False, timeout=60)

    with ThreadPoolExecutor(8) as pool:
        answers = {(reply.status_code, reply.headers.get("Location")) for reply in pool.map(send, portal.replicas * 4)}
    assert (answers, count(portal, "quotarequest", reason="At once")) == ({(302, "/requests/1/")}, 1)


def test_a_live_region_never_passes_old_figures_off_as_current(portal, sign_in):
    page = sign_in()
    page.clock.install()
    page.goto("/teams/audio/")
    notice, region = page.locator("main > [role=status]"), page.locator("#live")

    def refresh():
        with page.expect_response("**/teams/audio/"):
            page.clock.run_for(5000)

    page.route("**/teams/audio/", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    refresh()
    expect(notice).to_contain_text("may be old")
    page.unroute("**/teams/audio/")
    refresh()
    expect(notice).to_be_hidden()

    deleting = page.context.new_page()
    deleting.goto("/policy/delete/teams/audio/")
    deleting.get_by_role("button", name="Delete").click()
    expect(deleting).to_have_url("/teams/")
    refresh()
    expect(region).to_be_empty()
    expect(notice).to_contain_text("There is no such team")


def test_back_to_a_failed_sign_in_is_no_error_and_an_older_tab_signs_out(sign_in):
    older = sign_in()
    page = older.context.new_page()
    page.goto("/")
    page.get_by_role("button", name="Sign out").click()
    for password, heading in (("wrong", "The login or the password is wrong"), (PASSWORD, "API tokens")):
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(heading).first).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    older.get_by_role("button", name="Sign out").click()
    expect(older).to_have_url("/login/")
    page.reload()
    expect(page).to_have_url(re.compile("/login/"))
