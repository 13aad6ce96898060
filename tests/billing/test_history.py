"""What may change the past, and what may not."""

from importlib import import_module

import pytest
from django.apps import apps

from quotas.audit.models import AuditEntry
from quotas.billing.models import CostCenter
from quotas.billing.prices import current_prices
from tests.api.calls import places
from tests.world import PRODUCT, team

MARCH = "from=2030-03-01&to=2030-04-01"
APRIL = "from=2030-04-01&to=2030-05-01"
MARCH_HOURS = 31 * 24 - 1
CORRECTION = {"model": "a100", "price_per_hour": 3, "since": "2030-03-01T00:00:00+01:00", "reason": "typo"}


@pytest.fixture
def pod(office, world):
    world.start(team("vision", any=8) | {"costCenter": "old"})
    office.price(a100=2)
    return world.running("vision")


def test_a_closed_month_stays_whatever_is_learnt_or_changed_later(office, world, pod):
    office.at("04-07")
    office.work()

    def march():
        ragged = "from=2030-03-10T12:00&to=2030-03-20T12:00"
        return [office.report(MARCH), office.report(ragged), office.pods(MARCH), office.rows(MARCH, "cost_center")]

    before = march()
    assert before[0]["closed"]
    assert before[-1] == {"old": (MARCH_HOURS, 2 * MARCH_HOURS)}
    world.see(pod, over=True, ended_at=world.clock.now.replace(month=3))
    world.see(world.pod("vision", 2), node="a100-1", bound_at=world.clock.now.replace(month=3))
    office.price(a100=9)
    world.apply(teams=[{"name": "vision", "costCenter": "new"}], settings={"currency": "EUR"})
    for _ in range(2):
        assert march() == before
        assert office.rows(APRIL) == {"vision": (2 * 6 * 24, 4 * 6 * 24)}
        office.work()
    assert office.report("from=2030-03-01")["currency"] == "USD"
    assert "closed" in office.api.post("prices/corrections/", CORRECTION, 409)["message"]
    office.at("05-07")
    office.work()
    assert march() == before


def test_a_month_waits_for_corrections_and_for_the_watcher(office, pod):
    for moment, watched, closed in (("04-05T23:00", True, False), ("04-09", False, False), ("04-09", True, True)):
        office.at(moment)
        office.work(watched)
        assert office.report(MARCH)["closed"] == closed
    assert AuditEntry.objects.get(section="months").name == "2030-03"


def test_summed_days_follow_a_pod_that_turns_out_to_have_ended_or_started(office, world, pod):
    office.at("03-03T01:00")
    office.work()
    office.at("03-05T01:00")
    office.work()
    world.see(pod, over=True, ended_at=world.clock.now.replace(day=2))
    assert office.rows() == {"vision": (25, 50)}
    office.work()
    world.see(world.pod("vision"), node="a100-1", bound_at=world.clock.now.replace(day=4))
    assert office.rows() == {"vision": (49, 98)}
    office.at("03-06T01:00")
    office.work()
    assert office.rows() == {"vision": (73, 146)}


def test_a_correction_reprices_the_past_only_and_is_audited(office, pod):
    office.at("03-03T01:00")
    office.work()
    office.api.post("prices/corrections/", CORRECTION | {"until": "2031-01-01T00:00:00Z"}, 201)
    office.api.post("prices/corrections/", CORRECTION | {"price_per_hour": 0, "until": "2030-03-01T09:00:00Z"}, 201)
    office.at("03-03T02:00")
    assert office.rows() == {"vision": (50, 10 * 0 + 39 * 3 + 2)}
    assert office.api.column("prices/", "price_per_hour") == [2, 3, 0]
    entry = AuditEntry.objects.filter(section="prices").earliest("id")
    when = "from 2030-03-01T00:00:00+01:00 until 2030-03-03T01:00:00+01:00"
    assert (entry.before, entry.after) == (
        {"pricePerHour": [f"2 {when}"]},
        {"pricePerHour": [f"3 {when}"], "reason": "typo"},
    )


@pytest.mark.parametrize(
    "fault",
    [{"model": "a10"}, {"pool": "none"}, {"since": "2030-03-09T00:00:00Z"}, {"reason": " "}, {"price_per_hour": -1}],
)
def test_a_bad_correction_names_its_fault(office, pod, fault):
    office.at("03-02")
    assert places(office.api.post("prices/corrections/", CORRECTION | fault, 400)) == list(fault)
    assert office.rows() == {"vision": (24, 48)}


def test_a_pool_overrides_a_price_while_it_lasts_and_the_dearest_wins(office, world, pod):
    def pool(name, price):
        return {"name": name, "nodeSelector": {PRODUCT: "a100"}, "prices": [{"model": "a100", "pricePerHour": price}]}

    for hour, pools in ((1, [pool("spot", 0.5)]), (2, [pool("fast", 5)]), (3, [pool("fast", 7) | {"prices": []}])):
        office.at(f"03-01T0{hour}:00")
        world.apply(pools=pools)
    office.at("03-01T04:00")
    assert office.rows() == {"vision": (4, 2 + 0.5 + 5 + 0.5)}
    assert [current_prices().of("a100", pools) for pools in ([], ["fast"], ["fast", "spot"])] == [2, 2, 0.5]


def test_use_keeps_the_cost_centre_and_team_of_its_time(office, world, pod):
    office.at("03-01T02:00")
    world.apply(teams=[{"name": "vision", "costCenter": "new"}])
    world.end(world.running("vision", name="brief"))
    office.at("03-01T05:00")
    world.apply(teams=[team("other")], prune=True)
    office.at("03-01T09:00")
    assert office.rows(by="cost_center") == {"old": (2, 4), "new": (3, 6), None: (4, 0)}
    assert office.rows() == {"vision": (5, 10), None: (4, 0)}
    assert office.report()["unpriced_gpu_hours"] == 4
    for center, hours in (("old", 2), ("new", 3), ("-", 4)):
        assert [(row["pod"], row["gpu_hours"]) for row in office.pods(f"cost_center={center}")] == [(pod.name, hours)]


def test_an_upgrade_gives_earlier_use_the_inherited_cost_centre(office, world):
    world.start(team("top") | {"costCenter": "4711"}, team("vision", "top", any=8))
    world.running("vision")
    CostCenter.objects.all().delete()
    office.at("03-02")
    import_module("quotas.migrations.0008_billing").record_cost_centers(apps, None)
    assert office.rows(by="cost_center") == {"4711": (24, 0)}


def test_a_new_time_zone_neither_loses_nor_doubles_an_hour(office, pod, settings):
    office.at("04-03")
    office.work()
    settings.TIME_ZONE = "Asia/Kolkata"
    office.at("04-09")
    office.work()
    assert office.rows("from=2030-02-01")["vision"][0] == MARCH_HOURS + 8 * 24
    assert office.rows(MARCH)["vision"][0] == MARCH_HOURS - 3.5
