import math

import pytest
from django.db import OperationalError, connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from quotas.ledger.models.workloads import Ledger
from tests.extender import wire
from tests.operations.scraping import Scrape
from tests.world import team

pytestmark = pytest.mark.usefixtures("scheduler_api")


def scrape():
    response = Client().get("/metrics")
    assert response.status_code == 200
    return Scrape(response.text)


def database_down(*_):
    raise OperationalError("down")


def test_use_limit_and_waiting_include_descendants(cast):
    cast.world.clock.advance(90)
    cast.world.filter(cast.world.pod("sales"), ["t4-1"])
    found = scrape()
    names = ("used_gpus", "limit_gpus", "waiting_pods", "waiting_gpus", "longest_wait_seconds")
    for row, values in {
        ("vision", "a100"): [2, 2, 1, 1, 90],
        ("research", "any"): [2, 8, 1, 1, 90],
        ("sales", "t4"): [2, 4, 0, 0, 0],
        ("vision", "t4"): [None] * 5,
    }.items():
        assert [found(f"team_{name}", team=row[0], model=row[1]) for name in names] == values
    assert [found("running_gpus", model=model) for model in ("a100", "t4", "any")] == [2, 1, 3]
    assert found("capacity_gpus", model="any") == 16


def test_no_ceiling_differs_from_a_limit_of_zero(world):
    world.start(team("vision", a100=None, t4=0))
    found = scrape()
    assert [found("team_limit_gpus", model=model) for model in ("a100", "t4")] == [None, 0]
    assert found("team_used_gpus", model="a100") == 0


def test_a_bypass_shows_for_an_hour_though_its_pod_has_ended(world):
    world.start(team("vision", a100=2))
    world.running("vision")
    pod = world.see(world.pod("vision"), node="a100-1")
    world.see(world.pod("stray"), node="a100-1")
    assert [scrape()("team_bypassed_pods", team=name) for name in ("vision", "(none)")] == [1, 1]
    world.end(pod)
    assert [scrape()(name, team="vision") for name in ("team_bypassed_pods", "team_recent_bypasses")] == [0, 1]
    world.clock.advance(3601)
    assert scrape()("team_recent_bypasses") == 0


def test_ages_are_infinite_until_there_is_one(world):
    assert (scrape()("listed"), scrape()("watch_age_seconds")) == (0, math.inf)
    Ledger.objects.update(watched_at=world.clock.now)
    world.clock.advance(7)
    assert (scrape()("watch_age_seconds"), scrape()("sync_age_seconds")) == (7, math.inf)


def test_calls_are_counted_by_outcome_and_metrics_need_no_token(world, settings):
    world.start(team("vision", a100=2))
    before, body = scrape(), wire.by_name(wire.pod())
    wire.post("filter", body)
    wire.post("filter", b"{")
    with connection.execute_wrapper(database_down):
        wire.post("filter", body)
    settings.EXTENDER_TOKEN = "secret"
    wire.post("filter", body)
    after = scrape()

    def gained(name, **labels):
        return after(name, route="/scheduler/filter", **labels) - (
            before(name, route="/scheduler/filter", **labels) or 0
        )

    for outcome in ("answered", "bad_request", "error", "unauthorised"):
        assert gained("calls_total", outcome=outcome) == 1
    assert gained("decision_seconds_count") == 3


def test_every_series_names_the_cluster(cast, settings):
    wire.post("filter", b"{")
    assert not any("cluster" in sample.labels for sample in scrape().samples)
    settings.CLUSTER_NAME = 'Zürich "1"'
    assert {sample.labels.get("cluster") for sample in scrape().samples} == {'Zürich "1"'}


def test_with_the_database_down_its_figures_are_absent(cast, settings):
    settings.LET_ALL_THROUGH = True
    with connection.execute_wrapper(database_down):
        found = scrape()
    assert [found(name) for name in ("database_up", "letting_all_through", "team_used_gpus")] == [0, 1, None]
    assert scrape()("database_up") == 1


def test_a_scrape_only_reads_and_more_teams_add_no_query(world):
    counts = []
    for size in (1, 20):
        world.start(*(team(f"t{number}", a100=0) for number in range(size)))
        world.refused(f"t{size - 1}")
        with CaptureQueriesContext(connection) as queries:
            scrape()
        assert all(query["sql"].startswith("SELECT") and "FOR UPDATE" not in query["sql"] for query in queries)
        counts.append(len(queries))
    assert counts[0] == counts[1]
