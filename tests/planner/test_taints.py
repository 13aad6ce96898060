import pytest
from hypothesis import given
from hypothesis import strategies as st

from quotas.planner.demand import Node
from quotas.planner.taints import TaintPlan, desired_taints, plan_taints, spell
from quotas.policy.spec import parse_policy


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


OURS, THEIRS = taint("gpuquota.io/pool", "live"), taint("example.com/repair")
OWNED = ["gpuquota.io/pool=live:NoSchedule"]
POOLS = [
    {"name": "live", "nodeSelector": {"pool": "live"}, "taints": [OURS]},
    {"name": "east", "nodeSelector": {"pool": "live", "zone": "east"}, "taints": [OURS, taint("east")]},
    {"name": "open", "nodeSelector": {"zone": "east"}},
]


def test_a_taint_is_spelt_as_kubectl_spells_it():
    assert [spell(OURS), spell(THEIRS)] == [*OWNED, "example.com/repair:NoSchedule"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({}, []),
        ({"zone": "east"}, []),
        ({"pool": "live"}, [OURS]),
        ({"pool": "live", "zone": "east"}, [OURS, taint("east")]),
    ],
)
def test_a_node_gets_each_taint_of_its_pools_once(labels, expected):
    assert desired_taints(parse_policy({"pools": POOLS}), Node("n", labels, {})) == expected


def test_observe_mode_taints_nothing():
    assert (
        desired_taints(parse_policy({"pools": POOLS, "settings": {"mode": "observe"}}), Node("n", {"pool": "live"}, {}))
        == []
    )


def test_ours_comes_and_goes_beside_the_others():
    assert plan_taints([OURS], [THEIRS], []) == TaintPlan([THEIRS, OURS], OWNED, [])
    assert plan_taints([], [THEIRS, OURS], OWNED) == TaintPlan([THEIRS], [], [])


@pytest.mark.parametrize("present", [[], [taint("gpuquota.io/pool", "edited")]])
def test_ours_is_restored(present):
    assert plan_taints([OURS], present, OWNED) == TaintPlan([OURS], OWNED, [])


def test_order_and_the_servers_timestamp_are_kept():
    present = [OURS | {"timeAdded": "2030-01-01T00:00:00Z"}, THEIRS]
    assert plan_taints([OURS], present, OWNED).taints == present


def test_an_equal_taint_that_was_there_first_is_not_claimed():
    assert plan_taints([OURS], [OURS], []) == TaintPlan([OURS], [], [])


def test_another_value_that_was_there_first_stays_and_is_reported():
    other = taint("gpuquota.io/pool", "other")
    clash = "gpuquota.io/pool=live:NoSchedule clashes with gpuquota.io/pool=other:NoSchedule"
    assert plan_taints([OURS], [other], []) == TaintPlan([other], [], [clash])
    assert plan_taints([other, OURS], [], []) == TaintPlan([other], [spell(other)], [clash])


def test_our_key_with_another_effect_is_not_ours():
    other = taint("gpuquota.io/pool", "live", "NoExecute")
    assert plan_taints([], [OURS, other], OWNED).taints == [other]


def test_a_garbled_annotation_claims_nothing():
    assert plan_taints([], [THEIRS], ["example.com/repair", ":", "=", "NoSchedule"]) == TaintPlan([THEIRS], [], [])


def slot(taint):
    return taint["key"], taint["effect"]


TAINTS = st.builds(taint, *map(st.sampled_from, (["a", "b"], ["", "x", "y"], ["NoSchedule", "NoExecute"])))


@given(st.lists(TAINTS, unique_by=slot), st.lists(st.lists(TAINTS, max_size=4), max_size=4))
def test_any_series_of_policies_settles_and_leaves_the_node_as_it_was(original, policies):
    plan = TaintPlan(original, [], [])
    for desired in [*policies, []]:
        plan = plan_taints(desired, plan.taints, plan.owned)
        assert plan_taints(desired, plan.taints, plan.owned) == plan
        assert len(set(map(slot, plan.taints))) == len(plan.taints)
        assert all(theirs in plan.taints for theirs in original)
        assert bool(plan.conflicts) == any(wanted not in plan.taints for wanted in desired)
    assert plan.taints == original
