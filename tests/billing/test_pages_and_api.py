"""Pages, API and files: who sees what, bad input, and text that must stay text."""

import csv
import io
import re

import openpyxl
import pytest

from quotas.billing import queries as reports
from quotas.billing import report_files
from quotas.billing import services as billing
from quotas.common import tables
from quotas.notifications.models import Notification
from tests.api.calls import Api, places
from tests.cast import PEOPLE, SECRETS
from tests.world import team

FORMULA, SCRIPT = "=1+1", "<script>alert(1)</script>"
READS = ["reports/?group_by=namespace", "reports/pods/", "budgets/", "reports/pods/?format=csv", "reports/?team=vision"]
FORM = {"model": "a100", "per_hour": "3", "since": "2030-01-01T00:00", "reason": SCRIPT}


@pytest.fixture(autouse=True)
def _two_days_later(cast):
    cast.world.apply(teams=[{"name": "vision", "costCenter": FORMULA, "budgets": [{"gpuHours": 110}]}])
    cast.world.clock.advance(49 * 3600)
    billing.tend()


def body(reply):
    assert reply.status_code == 200
    return reply.getvalue()


def sheet(data):
    return list(openpyxl.load_workbook(io.BytesIO(data)).active.iter_rows())


def test_each_person_gets_the_teams_that_they_see(cast):
    for login in PEOPLE:
        api, overseer = Api(cast.api(login)), login in ("admin", "auditor")
        teams = {"vision", "sales"} if overseer else {"sales"} if login == "outsider" else {"vision"}
        report = api.get("reports/usage/")
        assert {row["team"] for row in report["rows"]} == set(api.column("reports/pods/", "team")) == teams
        assert bool(report["capacity"]) == overseer
        assert set(api.column("budgets/", "team")) == teams - {"sales"}
        api.get("teams/vision/budgets/", 404 if login == "outsider" else 200)
        api.get("prices/", 200 if overseer else 403)
        browser = cast.browser(login)
        assert browser.get("/reports/prices/").status_code == (200 if overseer else 403)
        assert browser.post("/reports/prices/correct/", FORM).status_code == (302 if login == "admin" else 403)
        shown = b"".join(body(browser.get(f"/{path}")) for path in READS).decode()
        assert any(secret in shown for secret in SECRETS) == (login != "outsider")
    assert all(cast.browser("anonymous").get(f"/{path}").status_code == 302 for path in READS)
    correction = {"model": "a100", "price_per_hour": 1, "since": "2030-01-01T00:00:00Z", "reason": "why"}
    for client in (cast.api("lead"), cast.api("admin", read_only=True)):
        Api(client).post("prices/corrections/", correction, 403)


def test_a_row_has_its_own_key_and_figures(cast):
    api = Api(cast.api("admin"))
    figures = {"gpu_hours": 98, "cost": 196, "unpriced_gpu_hours": 0, "estimated_ends": 0}
    assert api.get("reports/usage/?under=research")["rows"] == [{"team": "vision", **figures}]
    assert api.get("reports/usage/?team=research")["rows"] == []
    assert api.get("reports/usage/?from=2030-01-01T02:00%2B01:00&to=2030-01-01T01:00:01Z")["gpu_hours"] == 3 / 3600
    for empty in ("from=2031-01-01&to=2032-01-01", "from=2030-01-02&to=2030-01-02"):
        assert api.get(f"reports/usage/?{empty}")["rows"] == api.get(f"reports/pods/?{empty}")["results"] == []


def test_a_running_pod_counts_at_once_without_the_worker(cast):
    api = Api(cast.api("admin"))
    cast.world.apply(teams=[team("new", any=8)], pools=[{"name": "big", "teams": None}])
    cast.world.running("new", 4)
    cast.world.clock.advance(9)
    for query in ("", "from=2030-01-03&to=2030-01-04", "from=2030-01-03T02:00:00.5+02:00&to=2031-01-01 00:00+0000"):
        rows = api.get(f"reports/usage/?group_by=team&{query}")["rows"]
        assert [(row["gpu_hours"], row["cost"]) for row in rows if row["team"] == "new"] == [(0.01, 0.02)]
    assert api.get("reports/usage/?from=2030-01-02 08:00")["from"] == "2030-01-02T08:00:00Z"
    assert api.get("reports/usage/?from=2030-01-02T08:00+02:00")["from"] == "2030-01-02T06:00:00Z"


def test_the_pods_file_has_a_row_for_each_cost_centre(cast):
    def rows(query):
        text = body(cast.api("member").get(f"/api/v1/reports/pods/?format=csv{query}")).decode()
        return [(row["cost_center"], row["cost"], row["from"][:16]) for row in csv.DictReader(io.StringIO(text))]

    cast.world.apply(teams=[{"name": "vision", "costCenter": "0815"}])
    cast.world.clock.advance(3600)
    assert rows("") == [("'=1+1", "196.0", "2030-01-01T00:00"), ("0815", "4.0", "2030-01-03T01:00")]
    assert rows("&cost_center=0815") == rows("")[1:]


def test_a_teams_page_shows_the_cost_centre_that_it_is_billed_to(cast):
    cast.world.apply(teams=[{"name": "vision", "costCenter": None}, {"name": "research", "costCenter": SCRIPT}])
    assert '&lt;/script&gt; <span class="pill">inherited' in cast.browser("member").get("/teams/vision/").text


def test_prices_show_their_currency_and_every_digit(cast):
    cast.world.apply(models=[{"name": "t4", "pricePerHour": "0.00125"}, {"name": "h100", "pricePerHour": 1200}])
    shown = re.findall(r'data-unit="USD">(.*?)<', cast.browser("admin").get("/reports/prices/").text)
    assert shown == ["2.00", "1,200.00", "0.00125"]


def test_a_bad_question_names_its_fault(cast):
    api, browser = Api(cast.api("admin")), cast.browser("admin")
    for query in ("from=yesterday", "to=2030-02-30", "to=2029-01-01", "from=0001-01-01", "group_by=pod", "format=pdf"):
        assert places(api.get(f"reports/usage/?{query}", 400)) == [query.partition("=")[0]]
        assert browser.get(f"/reports/?{query}").status_code == 400


def test_files_hold_the_report_and_no_formula(cast):
    api, address = cast.api("member"), "/api/v1/reports/usage/?group_by=cost_center&format="
    (row,) = csv.DictReader(io.StringIO(body(api.get(address + "csv")).decode()))
    assert (row["cost_center"], row["gpu_hours"], row["cost"], row["currency"]) == ("'=1+1", "98.0", "196.0", "USD")
    _, cells = sheet(body(api.get(address + "xlsx")))
    assert [(cell.value, cell.data_type) for cell in cells[:3]] == [(FORMULA, "s"), (98, "n"), (196, "n")]


def test_a_workbook_makes_no_formula_or_link_of_text():
    texts = [FORMULA, "{=1+1}", "https://example.org/", "0815"]
    with tables.xlsx_file("sheet", ["a"], [texts]) as file:
        _, cells = sheet(file.read())
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(text, "s", None) for text in texts]


def test_pods_stream_in_batches_and_a_workbook_has_a_limit(cast, monkeypatch):
    monkeypatch.setattr(reports, "BATCH", 1)
    monkeypatch.setattr(tables, "ROWS_IN_A_CHUNK", 1)
    api = cast.api("admin")
    chunks = api.get("/api/v1/reports/pods/?format=csv").streaming_content
    assert [chunk.split(b",")[0] for chunk in chunks] == [b"pod", b"forecast", b"secret-job-0"]
    assert len(sheet(body(api.get("/api/v1/reports/pods/?format=xlsx")))) == 3
    monkeypatch.setattr(report_files, "MAX_XLSX_PODS", 1)
    assert "Choose csv" in Api(api).get("reports/pods/?format=xlsx", 400)["message"]


def test_markup_stays_text_and_a_formula_is_no_team_name(cast):
    browser = cast.browser("admin")
    cast.world.apply(teams=[{"name": "vision", "costCenter": SCRIPT}])
    cast.world.clock.advance(60)
    browser.post("/reports/prices/correct/", FORM)
    for path in ("/reports/?group_by=cost_center", f"/reports/pods/?cost_center={SCRIPT}", "/audit/?section=prices"):
        text = body(browser.get(path)).decode()
        assert "&lt;script&gt;alert" in text
        assert SCRIPT not in text
    assert "is not a name" in Api(cast.api("admin")).post("teams/", {"name": FORMULA}, 400)["message"]


def test_pages_give_times_in_the_configured_zone(cast, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert b"2030-01-01 09:00 JST" in body(cast.browser("admin").get("/reports/pods/"))
    browser = cast.browser("member")
    assert "Until (Asia/Tokyo)" in browser.get("/requests/new/").text
    browser.post(
        "/requests/new/", {"team": "vision", "model": "a100", "gpus": 1, "until": "2030-01-09", "reason": "why"}
    )
    assert Api(cast.api("member")).column("requests/", "until")[0] == "2030-01-08T15:00:00Z"
    assert "2030-01-09 00:00 JST" in Notification.objects.latest("id").body
