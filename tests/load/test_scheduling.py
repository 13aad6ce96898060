"""What the scheduler is told, given stored readings and bindings."""

from datetime import timedelta

import pytest

from quotas.ledger import load, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.load import Binding, MetricReading
from quotas.planner import load as rules
from tests.load.policies import CRANE, section
from tests.world import team

NODES = ("a100-1", "a100-2", "a100-3")
ONE, TWO, THREE = NODES


def start(world, spec):
    world.start(team("vision", any=8), nodes=NODES, load=spec)


def overloaded():
    return load.overloaded(state.current_snapshot(), state.now())


def scores(nodes=NODES):
    return load.scores(state.current_snapshot(), state.now(), nodes)


def tidy():
    load.drop_outdated(state.current_snapshot().policy_index.policy.load, state.now())


def note(*pods):
    with lock_ledger() as txn:
        load.note_bindings(txn, pods)


def bound(world, node, ago=0):
    return world.pod("web", requests={}, node=node, bound_at=world.clock.now - timedelta(seconds=ago))


def test_only_a_value_above_its_limit_blocks(world):
    start(world, section(limits={"cpu": 0.65, "mem": 0.5, "off": 0}))
    load.record_reading("cpu", {ONE: 0.65001, TWO: 0.65})
    load.record_reading("mem", {ONE: 0.9})
    load.record_reading("off", {THREE: 0.9})
    assert overloaded() == {ONE: "cpu"}
    load.record_reading("cpu", {})
    assert overloaded() == {ONE: "mem"}


def test_a_reading_counts_for_its_period_and_five_minutes(world):
    start(world, section(limits={"cpu": 0.5}, weights={"cpu": 1}))
    load.record_reading("cpu", {ONE: 0.9, TWO: 0.1})
    world.clock.advance(359)
    assert (overloaded(), scores()[ONE]) == ({ONE: "cpu"}, pytest.approx(0.1))
    world.clock.advance(1)
    assert (overloaded(), scores()) == ({}, dict.fromkeys(NODES, 1))


@pytest.mark.parametrize("periods", [{}, {"cpu": "0s"}])
def test_a_metric_without_a_period_has_no_effect(world, periods):
    start(world, section(periods, limits={"cpu": 0.5}))
    load.record_reading("cpu", {ONE: 0.9})
    assert overloaded() == {}
    tidy()
    assert not MetricReading.objects.exists()


def test_a_changed_limit_applies_to_the_stored_reading(world):
    start(world, section(limits={"cpu": 0.8}))
    load.record_reading("cpu", {ONE: 0.7})
    assert overloaded() == {}
    twice = [{"name": "cpu", "maxLimitPecent": limit} for limit in (0.6, 0.8)]
    world.apply(load={"predicate": twice})
    assert overloaded() == {ONE: "cpu"}


def test_a_policy_without_load_costs_no_query(world, django_assert_num_queries):
    start(world, section({"cpu": "1m"}))
    with lock_ledger() as txn, django_assert_num_queries(0):
        assert load.overloaded(txn.snapshot, txn.now) == {}
        assert load.scores(txn.snapshot, txn.now, NODES) is None
        load.note_bindings(txn, [bound(world, ONE)])


def test_unchanged_readings_are_not_fetched_again(world, django_assert_num_queries):
    start(world, CRANE)
    load.record_reading("cpu_usage_avg_5m", {ONE: 0.9})
    snapshot, first = state.current_snapshot(), overloaded()
    with django_assert_num_queries(1):
        assert load.overloaded(snapshot, world.clock.now) == first == {ONE: "cpu_usage_avg_5m"}


def test_the_score_is_the_weighted_idle_share_less_a_tenth_for_each_hot_point(world):
    start(world, CRANE)
    for metric, value in zip(CRANE["priority"], (0.6, 0.5, 0.4, 0.3, 0.2, 0.1), strict=True):
        load.record_reading(metric["name"], {ONE: value, TWO: 0.0, THREE: 1.0})
    idle = (0.4 * 0.2 + 0.5 * 0.3 + 0.6 * 0.5 + 0.7 * 0.2 + 0.8 * 0.3 + 0.9 * 0.5) / 2
    assert scores() == pytest.approx({ONE: idle, TWO: 1, THREE: 0})
    note(
        *(bound(world, ONE, ago) for ago in (0, 10, 20, 100, 200)),
        bound(world, TWO),
        *[bound(world, THREE) for _ in "ab"],
    )
    assert scores() == pytest.approx({ONE: idle - 0.2, TWO: 1, THREE: 0})
    world.clock.advance(55)
    assert scores()[ONE] == pytest.approx(idle - 0.1)


def test_a_node_without_a_value_scores_as_the_others_mean(world):
    start(world, section(weights={"cpu": 1, "gpu": 1, "unread": 8}))
    load.record_reading("cpu", {ONE: 0.2, TWO: 0.6})
    load.record_reading("gpu", {ONE: 0.5})
    assert scores([*NODES, "new"]) == pytest.approx({ONE: 0.65, TWO: 0.45, THREE: 0.55, "new": 0.55})


def test_each_binding_counts_once_and_only_while_recent(world):
    start(world, section(hot={"1m": 1}))
    pod = bound(world, ONE)
    note(pod, pod, world.pod("web", bound_at=world.clock.now), bound(world, TWO, ago=60))
    note(pod)
    assert scores() == pytest.approx({ONE: 0.9, TWO: 1, THREE: 1})
    world.clock.advance(60)
    note(pod, bound(world, TWO))
    assert list(Binding.objects.values_list("node", flat=True)) == [TWO]


def test_bindings_are_forgotten_with_no_further_pod(world):
    start(world, section(hot={"1m": 1}))
    note(bound(world, ONE, ago=30), bound(world, TWO))
    world.clock.advance(30)
    tidy()
    assert Binding.objects.get().node == TWO
    world.apply(load={"hotValue": []})
    tidy()
    assert not Binding.objects.exists()


def test_only_the_latest_bindings_are_kept(world):
    start(world, section(hot={"1h": 1}))
    note(bound(world, ONE, ago=5), *(bound(world, TWO) for _ in range(rules.MAX_BINDINGS)))
    assert scores() == {ONE: 1, TWO: 0, THREE: 1}


@pytest.fixture
def kept_waiting(world):
    start(world, section({"cpu": "1m", "mem": "1h"}, limits={"cpu": 0.5, "mem": 0.5}))
    load.record_reading("cpu", dict.fromkeys(NODES, 0.9))
    pod = world.refused("vision")
    assert world.row(pod).refusal == "gpuquota: load cpu is too high"
    assert world.wake() == []
    return pod


def test_a_waiting_pod_is_woken_once_a_node_is_under_every_limit(world, kept_waiting):
    load.record_reading("mem", {ONE: 0.9})
    load.record_reading("cpu", {ONE: 0.1, TWO: 0.8, THREE: 0.8})
    assert world.wake() == []
    load.record_reading("mem", {ONE: 0.1})
    assert world.wake() == [kept_waiting.uid]
    assert world.filter(kept_waiting).passed == [ONE]


def test_a_waiting_pod_is_woken_when_the_reading_goes_stale(world, kept_waiting):
    world.clock.advance(359)
    tidy()
    assert world.wake() == []
    world.clock.advance(1)
    tidy()
    assert world.wake() == [kept_waiting.uid]


def test_a_waiting_pod_is_woken_by_a_reading_that_replaces_a_stale_one(world, kept_waiting):
    world.clock.advance(400)
    load.record_reading("cpu", dict.fromkeys(NODES, 0.1))
    assert world.wake() == [kept_waiting.uid]


def test_a_waiting_pod_is_woken_when_the_limit_is_raised(world, kept_waiting):
    world.apply(load=section(limits={"cpu": 0.95}))
    assert world.wake() == [kept_waiting.uid]
