import pytest

from quotas.bench.day.agreement import Fate, agreement, fates
from quotas.bench.day.excerpt import DAY, cut
from quotas.planner.jobs import Pods
from quotas.policy.spec import parse_policy
from quotas.replay.jobs import PastJob, Scenario, SimulationError
from quotas.replay.trace import read_nodes

TEAMS = [
    {"name": "owner", "quotas": [{"model": "any", "guaranteed": 16}]},
    {"name": "guest", "quotas": [{"model": "any"}]},
]
NODE = (Pods(1, 8),)
JOBS = [
    PastJob("guest", 0, 10, NODE),
    PastJob("guest", DAY - 7200, 3 * DAY, NODE),
    PastJob("guest", DAY - 3600, 3 * DAY, NODE),
    PastJob("guest", DAY - 60, 100, NODE),
    PastJob("owner", DAY + 3600, 2 * DAY, NODE),
    PastJob("owner", 9 * DAY, 10, NODE),
]


def excerpt(day=None, speed=300, **settings):
    policy = parse_policy({"settings": {"reclaim": True, **settings}, "teams": TEAMS})
    return cut(Scenario(JOBS, read_nodes(["2x8"]), names_teams=True), policy, 600, day, DAY, speed)


def test_the_day_with_evictions_starts_as_the_whole_replay_left_it():
    day = excerpt()
    assert (day.day, list(day.scenario.under_way)) == (1, [0, 1])
    assert [job.arrival for job in day.scenario.jobs] == [-7200, -3600, 0, 3600]
    assert fates(day.replayed().stretches, DAY) == {
        0: Fate(),
        1: Fate(DAY - 3750, 1, pytest.approx(8 * 7350 / 3600), queued=True),  # the younger, with the day before's hour
        2: Fate(DAY, queued=True),
        3: Fate(150, queued=True),  # half a real second of notice
    }


def test_both_sides_get_times_that_are_whole_when_sped_up():
    day = excerpt(speed=250, minRunSeconds=700, evictionsPerMinute=2)
    real = day.real_policy().settings
    assert (day.starvation, day.policy.settings.min_run_seconds) == (500, 750)
    assert (real.min_run_seconds, real.evictions_per_minute) == (3, 500)


def test_an_empty_day_says_so():
    with pytest.raises(SimulationError, match="No job waits or arrives"):
        excerpt(day=20)


def test_agreement_job_by_job():
    first = {0: Fate(0), 1: Fate(100, 1), 2: Fate(200, 1), 3: Fate(300)}
    second = {0: Fate(5), 1: Fate(130, 2), 2: Fate(200), 3: Fate(900)}
    found = agreement(first, second, first.keys(), speed=10)
    assert (found.median_difference, found.p95_difference, found.close, found.evicted) == (
        5,
        600,
        [0.5, 0.75],
        (1, 1, 0),
    )
