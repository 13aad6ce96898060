"""Reports by two keys, what the files say of themselves, and what a correction says that it did."""

import csv
import io
from collections import Counter
from datetime import datetime
from itertools import permutations

import openpyxl
import pytest

from quotas.billing.queries import GROUPINGS
from tests.pages.tabs import Tab
from tests.world import PRODUCT, team

CORRECTION = {"model": "t4", "price_per_hour": 3, "since": "2030-03-01T00:00:00+01:00", "reason": "typo"}
SPOT = {"name": "spot", "nodeSelector": {PRODUCT: "t4"}, "prices": [{"model": "t4", "pricePerHour": 0.5}]}


@pytest.fixture(autouse=True)
def _two_days_and_two_hours(office, world):
    """The days are summed and the hours are not. After the first day, a100 goes from 2 to 4."""
    vision = team("vision", namespaces=["lab", "prod"], any=8) | {"costCenter": "R", "members": [{"user": "member"}]}
    world.start(vision, team("speech", any=8) | {"costCenter": "R"}, team("sales", any=8), pools=[SPOT])
    office.price(a100=2, t4=1)
    for namespace, gpus, model in (("lab", 1, "a100"), ("prod", 2, "t4"), ("speech", 4, "a100"), ("sales", 3, "t4")):
        world.running(namespace, gpus, f"{model}-1")
    office.at("03-02")
    office.price(a100=4)
    office.at("03-03T02:00")
    office.work()


def download(office, query, kind, client=None):
    reply = (client or office.api.client).get(f"/api/v1/reports/{query}&format={kind}")
    if kind == "csv":
        return reply, list(csv.DictReader(io.StringIO(reply.getvalue().decode())))
    header, *rows = openpyxl.load_workbook(io.BytesIO(reply.getvalue())).active.iter_rows()
    return reply, [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]


def test_the_rows_by_any_two_keys_add_up_to_those_by_each(office):
    def summed(rows, key):
        sums = Counter()
        for row in rows:
            sums.update({(row[key] or "", figure): float(row[figure]) for figure in ("gpu_hours", "cost")})
        return sums

    alone = {key: summed(office.report(f"group_by={key}")["rows"], key) for key in GROUPINGS}
    for pair in permutations(GROUPINGS, 2):
        rows = office.report(f"group_by={','.join(pair)}")["rows"]
        assert [summed(rows, key) for key in pair] == [alone[key] for key in pair]
    longest, query = ("cost_center", "namespace"), "usage/?group_by=cost_center,namespace"  # as a sheet's name
    sheet = [{name: cell.value for name, cell in row.items()} for row in download(office, query, "xlsx")[1]]
    for rows in (download(office, query, "csv")[1], sheet):
        assert [summed(rows, key) for key in longest] == [alone[key] for key in longest]
    rows = office.report("group_by=cost_center,model")["rows"]
    assert [(row["cost_center"], row["model"], row["gpu_hours"], row["cost"]) for row in rows] == [
        ("R", "a100", 250, 5 * (24 * 2 + 26 * 4)),
        ("R", "t4", 100, 50),
        (None, "t4", 150, 75),
    ]
    page = Tab(office.people.browser("admin"), "/reports/?group_by=cost_center,model")
    assert "R / a100 250.00 760.00 R / t4 100.00 50.00 No cost centre / t4 150.00 75.00" in page.text
    assert "/reports/pods/?cost_center=-&amp;model=t4" in page.reply.text
    for bad in ("team,team", "team,model,namespace", "team,"):
        office.api.get(f"reports/usage/?group_by={bad}", 400)


def test_a_file_has_the_rate_and_says_what_it_leaves_out(office):
    reply, rows = download(office, "pods/?", "csv")
    assert ",".join(rows[0]).startswith(
        "pod,namespace,team,cost_center,model,gpus,node,uid,gpu_hours,cost,currency,unpriced_gpu_hours,"
        "estimated_ends,from,to,cluster,"
    )
    assert {(row["model"], row["price_per_hour"], row["narrowed_to"]) for row in rows} == {
        ("a100", "3.04", ""),
        ("t4", "0.5", ""),
    }
    assert [row["price_per_hour"] for row in office.pods()] == [row["cost"] / row["gpu_hours"] for row in office.pods()]
    assert reply["Content-Disposition"].endswith('"gpu-pods-2030-03-01-to-2030-04-01.csv"')

    reply, (row,) = download(office, "pods/?model=a100", "xlsx", office.people.api("member"))
    assert reply["Content-Disposition"].endswith('-only-model-a100-visible_to-member.xlsx"')
    assert {name: (row[name].value, row[name].number_format) for name in ("cost", "to", "narrowed_to")} == {
        "cost": (152, "#,##0.00"),
        "to": (datetime.fromisoformat("2030-03-03T02:00"), "yyyy-mm-dd hh:mm:ss"),
        "narrowed_to": ("model=a100; visible_to=member", "General"),
    }
    assert row["time_zone"].value == "Europe/Berlin"
    assert download(office, "usage/?cost_center=-", "csv")[1][0]["narrowed_to"] == "cost_center=-"
    assert office.report("under=vision")["narrowed_to"] == {"under": "vision"}


def test_a_correction_reports_the_change_that_reports_then_show(office):
    def correct(**terms):
        before = office.report()["cost"]
        reply = office.api.post("prices/corrections/", CORRECTION | terms, 201)
        effect = reply["effect"]
        assert effect["cost_after"] - effect["cost_before"] == office.report()["cost"] - before
        return effect["gpu_hours"], effect["priced_by_pools"], " ".join(reply["notes"])

    shadowed = (
        "No cost changed. 250.00 GPU-hours have the price of a pool (spot). To change them, correct that pool's price."
    )
    assert correct() == (0, {"spot": 250}, shadowed)
    changed = "GPU-hours now cost {} USD in place of {} USD, in reports and budgets.".format
    assert correct(pool="spot") == (250, {}, f"250.00 {changed('750.00', '125.00')}")
    assert correct(pool="spot") == (0, {}, "No cost changed: 250.00 GPU-hours had this price already.")
    assert correct(model="a100", pool="spot") == (0, {}, "No cost changed: no a100 was used in spot in that time.")
    assert correct(model="a100", price_per_hour=4) == (120, {}, f"120.00 {changed('480.00', '240.00')}")

    typed = {"model": "t4", "per_hour": "9", "until": "2030-04-01T00:00", "reason": "typo"}
    page = Tab(office.people.browser("admin"), "/reports/prices/correct/").press("Correct the price", typed)
    assert f"{shadowed} The correction ends now, at 2030-03-03 02:00 CET" in page.text
    assert "alert-success" not in page.reply.text
