"""Moves, deletions, names that are used again, and changes of currency."""

import re
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.access.models import User
from quotas.audit.models import AuditEntry
from quotas.billing.models import Span
from quotas.budgets import services as budgets
from quotas.idle import services as idle
from quotas.ledger.models.workloads import Ledger
from quotas.notifications.models import Notification
from quotas.pruning import services as pruning
from tests.api.calls import Api
from tests.billing.conftest import berlin
from tests.world import team

MARCH = "from=2030-03-01&to=2030-04-01"
HOURS = 31 * 24 - 1
TOP = team("top", any=8) | {"members": [{"user": "lead", "role": "lead"}], "budgets": [{"gpuHours": 5000}]}
OTHER = team("other", any=8) | {"members": [{"user": "outsider", "role": "lead"}], "budgets": [{"gpuHours": 5000}]}
CHILD = team("child", "top", any=8) | {"members": [{"user": "member"}]}
NAMESAKE = team("child", "other", any=8) | {"members": [{"user": "viewer"}]}
A100 = {"name": "a100", "products": ["a100"], "pricePerHour": 2}


@pytest.fixture
def pod(office, world):
    world.start(TOP, OTHER, CHILD, models=[A100], settings={"idleMinutes": 1})
    return world.running("child")


@pytest.fixture
def hours(office):
    apis = {}

    def hours(login, query=""):
        apis[login] = apis.get(login) or Api(office.people.api(login))
        return apis[login].get(f"reports/usage/?{MARCH}&{query}")["gpu_hours"]

    return hours


def move(world, parent="other"):
    world.apply(teams=[{"name": "child", "parent": parent}])


def delete(world):
    world.apply(teams=[TOP, OTHER], models=[A100], settings={}, prune=True)


def close_march(office):
    office.at("04-07")
    office.work()
    assert office.report(MARCH)["closed"]


def spent(office):
    return {row["team"]: row["spent"] for row in office.api.get("budgets/")["results"]}


def watch_idle(world, pod, minutes):
    for _ in range(minutes):
        world.clock.advance(60)
        now = world.clock.now
        idle.record({(pod.namespace, pod.name): {"0": 0}}, now, idle.time_since_reading(now))


@pytest.mark.parametrize("change", [move, delete])
def test_a_closed_month_stays_with_the_parent_of_its_time(office, world, pod, hours, change):
    close_march(office)
    change(world)
    assert hours("admin", "under=top") == hours("admin", "under=child") == hours("lead") == HOURS
    assert hours("lead", "team=child") == hours("lead", "under=child") == HOURS
    assert hours("admin", "under=other") == hours("outsider") == hours("outsider", "team=child") == 0
    page = office.people.browser("lead").get(f"/reports/?{MARCH}&under=child").text
    assert "743.00" in page
    assert re.search(r"selected>\s*child \(former\)", page)


@pytest.mark.parametrize(("change", "gained"), [(move, 14), (delete, 0)])
def test_a_budget_remembers_a_child_that_left_and_inherits_nothing(office, world, pod, change, gained):
    office.at("03-02T10:00")
    change(world)
    office.at("03-03")
    for _ in range(2):
        assert spent(office) == {"top": 34, "other": gained}
        (found,) = office.api.get("teams/top/budgets/")["budgets"]
        assert [point["spent"] for point in found["points"]] == [0, 24, 34]
        office.work()


def test_a_member_keeps_their_own_teams_past_also_when_they_lead_its_new_parent(office, world, pod, hours):
    User.objects.filter(username="outsider").update(provider_groups=["staff"])
    office.people.users["outsider"].refresh_from_db()
    office.at("03-02")
    move(world)
    office.at("03-03")
    assert (hours("member"), hours("member", "under=top"), hours("outsider")) == (48, 0, 24)
    for member in ({"user": "outsider"}, {"group": "staff"}):
        world.apply(teams=[{"name": "child", "members": [member]}])
        assert hours("outsider") == 48


def test_a_new_team_of_an_old_name_starts_with_nothing(office, world, pod, hours):
    budget = {"budgets": [{"gpuHours": 20, "action": "block"}]}
    world.apply(teams=[CHILD | budget])
    watch_idle(world, pod, 3)
    office.at("03-02")
    budgets.tend()
    world.end(pod)
    delete(world)
    world.apply(teams=[NAMESAKE | budget])
    office.at("03-02T01:00")
    newcomer = Api(office.people.api("viewer"))
    assert (hours("viewer"), hours("viewer", "team=child"), hours("lead"), hours("admin", "team=child")) == (
        0,
        0,
        24,
        24,
    )
    assert spent(office) == {"top": 24, "other": 0, "child": 0}
    for path in ("reports/pods/", "idle-pods/?show=all", "pods/?state=all"):
        assert newcomer.get(path)["results"] == []
    assert newcomer.get("history/")["used"] == office.api.get("history/?team=child")["used"] == {}
    later = world.running("child")
    assert newcomer.column("pods/?state=all", "name") == [later.name]
    office.at("03-03")
    budgets.tend()
    assert sorted(Notification.objects.filter(kind="budget").values_list("team", flat=True)) == ["", "child"]


def test_a_chart_has_a_child_for_the_time_that_it_was_beneath(office, world, pod):
    for hour, parent in (("06", "other"), ("18", "top")):
        office.at(f"03-01T{hour}:00")
        move(world, parent)
    office.at("03-02")
    assert office.api.get("history/?team=top")["used"] == {"a100": [1] * 30 + [0] * 60 + [1] * 30}
    assert Api(office.people.api("outsider")).get("history/")["used"] == {"a100": [0] * 30 + [1] * 60 + [0] * 30}
    (row,) = office.pods("under=other")
    assert (row["from"][11:16], row["to"][11:16], row["gpu_hours"]) == ("06:00", "18:00", 12)


def test_a_pod_that_turns_out_to_have_ended_stays_in_each_part_of_a_closed_month(office, world, pod):
    office.at("03-20")
    world.apply(teams=[{"name": "child", "parent": "other", "costCenter": "new"}])
    close_march(office)
    queries = [f"{MARCH}&{narrower}" for narrower in ("cost_center=new", "under=other")]
    before = list(map(office.pods, queries))
    world.see(pod, over=True, ended_at=berlin("03-10"))
    assert list(map(office.pods, queries)) == before
    assert [row["gpu_hours"] for (row,) in before] == [12 * 24 - 1] * 2


def test_moves_add_no_queries_and_a_summed_month_reads_no_charges(office, world, pod, hours):
    def queries(narrower):
        with CaptureQueriesContext(connection) as captured:
            office.report(f"from=2030-03-01&to=2030-03-20&{narrower}")
        return [query["sql"] for query in captured]

    for day, parent in zip((2, *range(4, 16)), ["other", *["top", "other"] * 6], strict=True):
        office.at(f"03-{day:02}T05:00")
        move(world, parent)
    office.at("03-21")
    office.work()
    queries("")  # the first use of a token writes
    unmoved, moved = queries("team=top"), queries("under=top")
    assert len(moved) == len(unmoved)
    assert not [sql for sql in moved if '"quotas_charge"."pools"' in sql]
    assert hours("admin", "under=top") == 29 + 6 * 24


def test_parts_of_a_day_follow_a_correction_and_a_late_pod(office, world, pod):
    office.at("03-02T10:00")
    move(world)
    office.at("03-04")
    office.work()
    terms = {"model": "a100", "price_per_hour": 3, "since": "2030-03-02T12:00:00+01:00", "reason": "typo"}
    office.api.post("prices/corrections/", terms, 201)
    world.see(world.pod("child"), node="a100-1", bound_at=berlin("03-02T09:00"))
    for _ in range(2):
        assert office.rows("under=top") == {"child": (35, 70)}
        assert office.rows("under=other") == {"child": (2 * 38, 2 * (2 * 2 + 36 * 3))}
        office.work()


class TestCurrency:
    @pytest.fixture(autouse=True)
    def _changed_on_10_april(self, office, world, pod):
        close_march(office)
        office.at("04-09T23:56")
        watch_idle(world, pod, 4)
        world.apply(settings={"currency": "EUR"}, models=[A100 | {"pricePerHour": 6}])
        watch_idle(world, pod, 5)
        office.at("04-11")

    def test_prices_keep_theirs(self, office):
        rows = office.api.get("prices/")["results"]
        assert [(row["price_per_hour"], row["currency"]) for row in rows] == [(6, "EUR"), (2, "USD")]
        assert re.findall(r'data-unit="(\w+)"', office.people.browser("admin").get("/reports/prices/").text) == [
            "EUR",
            "USD",
        ]

    def test_idle_costs_keep_theirs(self, office):
        found = office.api.get("idle-pods/?show=all&sort=since")
        costs = [{"currency": "USD", "cost": pytest.approx(0.1)}, {"currency": "EUR", "cost": pytest.approx(0.5)}]
        assert [{key: row[key] for key in ("currency", "cost")} for row in found["results"]] == costs
        assert (found["recent"]["cost"], found["recent_costs"]) == (pytest.approx(0.5), costs)
        assert "and 0.10 USD" in office.people.browser("admin").get("/idle/?show=all").text

    def test_a_period_across_the_change_has_a_cost_for_each(self, office):
        year, before = "from=2030-01-01&to=2031-01-01", HOURS + 9 * 24
        for path in ("reports", "reports/pods"):
            page = office.people.browser("lead").get(f"/{path}/?{year}")
            assert page.status_code == 200
            assert re.findall(r"Cost in (\w+)</span><strong>(.*?)<", page.text) == [
                ("USD", "1,918.00"),
                ("EUR", "144.00"),
            ]
        report = office.report(year)
        assert (report["currency"], report["cost"], report["unpriced_gpu_hours"]) == ("EUR", 144, before)
        assert [tuple(item.values()) for item in report["costs"]] == [("USD", 2 * before, before), ("EUR", 144, 24)]

    def test_a_correction_is_in_the_currency_of_its_time(self, office):
        terms = {"model": "a100", "price_per_hour": 3, "since": "2030-04-09T00:00:00+02:00", "reason": "typo"}
        error = office.api.post("prices/corrections/", terms, 400)
        assert "from USD to EUR at 2030-04-10T00:00:00+02:00" in error["message"]
        reply = office.api.post("prices/corrections/", terms | {"until": "2030-04-10T00:00:00+02:00"}, 201)
        assert reply["currency"] == "USD"


def test_a_currency_that_is_chosen_before_any_price_holds_from_the_start(office, world):
    world.start(CHILD | {"parent": None})
    world.running("child")
    office.at("03-02")
    world.apply(settings={"currency": "EUR"}, models=[A100])
    office.at("03-03")
    terms = {"model": "a100", "price_per_hour": 2, "since": "2030-03-01T00:00:00+01:00", "reason": "late"}
    office.api.post("prices/corrections/", terms, 201)
    assert office.report()["costs"] == [{"currency": "EUR", "cost": 96, "gpu_hours": 48}]


def test_the_upgrade_leaves_an_open_month_in_the_present_currency(office, world):
    world.start(team("top", any=8) | {"budgets": [{"cost": 400}]}, models=[A100])
    world.running("top")
    office.at("03-11")
    world.apply(settings={"currency": "EUR"})
    office.at("03-12")
    apps.get_model("quotas", "PolicyHistory").objects.all().delete()
    import_module("quotas.migrations.0012_team_history").recover_history(apps, None)
    Ledger.objects.update(policy_stamp="after the upgrade")
    assert (office.report()["cost"], office.report()["currency"]) == (528, "EUR")
    assert [row["spent"] for row in office.api.get("budgets/")["results"]] == [528]


class TestEarlierRelease:
    """It writes the audit log and the sums of whole days, and no history."""

    @pytest.fixture(autouse=True)
    def _march(self, office, world, pod):
        office.at("03-02T10:00")
        move(world)
        office.at("03-04T10:00")
        delete(world)
        office.at("03-05T10:00")
        world.apply(teams=[NAMESAKE])
        close_march(office)
        world.apply(settings={"currency": "EUR"})
        apps.get_model("quotas", "PolicyHistory").objects.all().delete()
        for span in Span.objects.filter(closed_at=None):
            if (span.until - span.since).total_seconds() < 23 * 3600:
                span.delete()
        self.restart()

    def restart(self):
        Ledger.objects.update(policy_stamp=Ledger.objects.get().policy_stamp + "+")

    def migrate(self):
        import_module("quotas.migrations.0012_team_history").recover_history(apps, None)

    def check(self, office, hours, currency="USD"):
        self.restart()
        since_reuse = HOURS - 4 * 24 - 10
        assert (hours("lead"), hours("outsider"), hours("viewer")) == (34, 48 + since_reuse, since_reuse)
        assert office.report("from=2030-04-01")["currency"] == currency

    def test_the_migration_recovers_the_past_from_the_audit_log(self, office, hours):
        self.migrate()
        AuditEntry.objects.all().delete()
        self.check(office, hours, "EUR")  # as the open month was shown before the upgrade
        office.work()
        self.check(office, hours, "EUR")
        assert office.report(MARCH)["currency"] == "USD"

    def test_changes_during_an_upgrade_count_at_once_and_outlast_pruning(self, office, hours):
        self.check(office, hours)
        assert pruning.prune_audit_log(berlin("04-08").replace(year=2040))
        self.check(office, hours)

    def test_charges_tell_of_a_team_that_the_audit_log_has_forgotten(self, hours):
        AuditEntry.objects.filter(at__lt=berlin("03-05")).delete()
        self.migrate()
        self.restart()
        assert hours("viewer") == HOURS - 4 * 24 - 10

    def test_a_forgotten_teams_name_can_be_used_again(self, office, world, hours):
        delete(world)
        AuditEntry.objects.all().delete()
        apps.get_model("quotas", "PolicyHistory").objects.all().delete()
        self.migrate()
        office.at("04-08")
        world.apply(teams=[NAMESAKE])
        assert (hours("viewer"), hours("admin", "under=child")) == (0, HOURS - 24)
