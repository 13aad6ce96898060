from datetime import date
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.budgets import services as budgets
from quotas.common.periods import days_in, parse_moment, period_at
from quotas.notifications.models import Notification
from quotas.planner.amounts import GPU
from quotas.workloads.fit import fit_count
from tests.answers.test_fit_and_advice import ADMIN
from tests.api.calls import Api
from tests.world import team

BLOCK = {"gpuHours": 100, "action": "block"}


def budgeted(*rows, name="vision", **keys):
    return team(name, any=8) | {"budgets": list(rows), **keys}


def tend(office, moment):
    office.at(moment)
    budgets.tend()
    return budgets.read_blocks()


def test_a_spent_budget_holds_pods_until_it_is_raised(office, world):
    world.start(budgeted(BLOCK))
    world.running("vision", 4)
    assert not tend(office, "03-02T00:59")
    assert tend(office, "03-02T01:00")
    pod = world.pod("vision")
    reason = "team vision: its monthly budget of 100 GPU-hours is spent until 2030-04-01"
    assert world.filter(pod).refusal.text == reason
    assert world.wake() == []
    world.apply(teams=[budgeted(BLOCK | {"gpuHours": 2_000_000})])
    assert world.wake() == [pod.uid]
    assert world.filter(pod).passed


def test_a_block_ends_when_the_period_turns(office, world):
    world.start(budgeted({"cost": 10, "period": "week", "action": "block"}), settings={"currency": "EUR"})
    office.price(a100=5)
    running = world.running("vision")
    assert tend(office, "03-01T02:00") == {"vision": "its weekly budget of 10 EUR is spent until 2030-03-04"}
    world.end(running)
    pod = world.refused("vision")
    assert tend(office, "03-03T23:59")
    assert fit_count(ADMIN, "vision", "any", GPU).verdict == "later"
    assert not tend(office, "03-04")
    assert world.wake() == [pod.uid]


def test_a_budget_counts_and_blocks_descendants_except_the_exempt(office, world):
    exempt = team("serving", "top", any=8) | {"budgetExempt": True}
    world.start(budgeted(BLOCK, name="top"), team("vision", "top", any=8), exempt, team("chat", "serving", any=8))
    world.running("chat", 5)
    assert tend(office, "03-02").keys() == {"top", "vision"}
    assert budgets.read_blocks()["vision"].startswith("top's monthly budget")
    world.apply(teams=[exempt | {"budgets": [BLOCK | {"period": "quarter"}]}])
    assert budgets.read_blocks()["chat"].startswith("serving's quarterly budget")
    world.apply(teams=[team("top")], prune=True)
    assert budgets.read_blocks().keys() == {"top"}  # what a deleted team spent stays spent


def test_each_period_of_a_team_has_its_own_sum(office, world):
    office.at("02-28")
    world.start(budgeted(*({"gpuHours": 999, "period": period} for period in ("week", "month", "quarter"))))
    world.running("vision")
    office.at("03-05")
    office.work()
    spent = {row["period"]: row["spent"] for row in office.api.get("budgets/")["results"]}
    assert spent == {"week": 24, "month": 96, "quarter": 120}


def test_use_in_another_currency_counts_as_hours_only(office, world):
    office.at("01-31")
    world.start(budgeted({"gpuHours": 999, "period": "quarter"}, {"cost": 999, "period": "quarter"}))
    office.price(a100=2)
    world.running("vision")
    office.at("02-07")
    office.work()
    world.apply(settings={"currency": "EUR"})
    office.at("02-08")
    found = office.api.get("teams/vision/budgets/")["budgets"]
    assert [(row["standing"]["spent"], row["points"][-1]["spent"]) for row in found] == [(192, 192), (48, 48)]
    assert found[1]["standing"]["unpriced_gpu_hours"] == 168


def test_warnings_come_once_at_each_mark_and_a_warning_budget_blocks_nothing(office, world):
    world.start(budgeted({"gpuHours": 10}))
    world.running("vision")
    subjects = (
        Notification.objects.filter(kind="budget", team="vision").order_by("id").values_list("subject", flat=True)
    )
    for hour, count in ((7, 0), (8, 1), (9, 1), (10, 2), (11, 2)):
        assert not tend(office, f"03-01T{hour:02}:00")
        assert subjects.count() == count
        world.apply(settings={"gangSeconds": hour})  # as after a restart, nothing is remembered
    assert list(subjects) == [f"vision has spent {n}% of its monthly budget of 10 GPU-hours" for n in (80, 100)]


def test_a_quiet_pass_is_one_read_and_no_pass_writes_needlessly(office, world):
    world.start(budgeted(BLOCK))
    world.running("vision", 4)
    tend(office, "03-03")
    tend(office, "03-03")
    office.at("03-04")
    with CaptureQueriesContext(connection) as quiet:
        budgets.tend()
    assert len(quiet) == 1
    world.refused("vision")
    with CaptureQueriesContext(connection) as busy:
        tend(office, "03-04")
    assert all(query["sql"].startswith("SELECT") and "FOR UPDATE" not in query["sql"] for query in busy)


def test_a_corrected_price_lifts_a_block_at_once(office, world):
    world.start(budgeted({"cost": 100, "action": "block"}))
    office.price(a100=250)
    world.running("vision")
    assert tend(office, "03-01T01:00")
    correction = {"model": "a100", "price_per_hour": 2.5, "since": "2030-02-28T00:00:00Z", "reason": "cents"}
    office.api.post("prices/corrections/", correction, 201)
    assert not budgets.read_blocks()


def notices(office, login="admin"):
    found = Api(office.people.api(login)).get("overview/")["notices"]
    return [notice["text"] for notice in found if notice["kind"] == "budget"]


def test_the_overview_and_the_teams_page_show_a_block(office, world):
    others = [budgeted({"gpuHours": 0}, name=f"other-{number}") for number in range(4)]
    world.start(budgeted(BLOCK, members=[{"user": "member"}]), *others)
    world.running("vision", 4)
    office.at("03-01T20:00")
    assert notices(office, "member") == ["vision has spent 80% of its monthly budget of 100 GPU-hours."]
    assert "runs out on 2 March" in office.people.browser("member").get("/teams/vision/").text
    tend(office, "03-02T01:00")
    first, _, _, last = notices(office)
    assert first == "vision has spent all of its monthly budget of 100 GPU-hours. Its new GPU pods are blocked."
    assert last == "2 more budgets are nearly or wholly spent."
    assert "are blocked: its monthly budget" in office.people.browser("member").get("/teams/vision/").text
    assert not notices(office, "outsider")


def test_in_observe_mode_nobody_is_told_of_a_block(office, world):
    world.start(budgeted(BLOCK, mode="observe"))
    world.running("vision", 4)
    tend(office, "03-03")
    assert "budget" in world.row(world.running("vision")).would_refuse
    assert notices(office) == ["vision has spent all of its monthly budget of 100 GPU-hours."]
    assert office.api.column("budgets/", "blocks") == [False]
    assert "no pod is stopped" in Notification.objects.get().body
    assert "would be blocked" in office.people.browser("admin").get("/teams/vision/").text
    world.apply(teams=[team("child", "vision", any=1) | {"mode": "enforce"}])
    assert office.api.column("budgets/", "blocks") == [True]


def test_a_budget_in_money_says_what_had_no_price(office, world):
    world.start(budgeted({"cost": 10, "action": "block"}))
    world.running("vision", 2)
    assert not tend(office, "03-02")
    assert office.api.column("budgets/", "unpriced_gpu_hours") == [48]
    for path in ("/teams/vision/", "/budgets/"):
        assert "48.0 GPU-hours had no price" in office.people.browser("admin").get(path).text


@pytest.mark.parametrize("change", [{"budgets": []}, {"budgetExempt": True}])
def test_no_lead_can_change_a_budget_or_an_exemption(office, world, change):
    lead = [{"user": "lead", "role": "lead"}]
    world.start(budgeted(BLOCK, name="top", members=lead), budgeted(BLOCK, parent="top"))
    for name in ("top", "vision"):
        Api(office.people.api("lead")).patch(f"teams/{name}/", change, 403)


def test_the_forecast_follows_the_last_week(office, world):
    world.start(budgeted({"gpuHours": 1000}))
    early = world.running("vision", 8)
    office.at("03-03")
    world.end(early)
    world.running("vision", 2)
    office.at("03-12")
    office.work()
    (found,) = office.api.get("teams/vision/budgets/")["budgets"]
    assert [point["spent"] for point in found["points"]] == [0, 192, *range(384, 817, 48)]
    assert found["forecast"] == {"spent": 816 + 2 * (20 * 24 - 1), "runs_out_at": "2030-03-15T20:00:00+01:00"}


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe"])
def test_periods_hold_their_days_also_where_clocks_change_at_midnight(name):
    zone = ZoneInfo(name)
    days = days_in(period_at(parse_moment("2028-06-01", zone), "year", zone), zone)
    dates = [day.since.astimezone(zone).date() for day in days]
    assert dates == [date.fromordinal(date(2028, 1, 1).toordinal() + number) for number in range(366)]
    for length, count in (("week", 53), ("month", 12), ("quarter", 4)):
        periods = [period_at(day.since, length, zone) for day in days]
        assert all(p.since <= day.since < day.until <= p.until for p, day in zip(periods, days, strict=True))
        assert len(set(periods)) == count
