"""An older pod reads and saves a policy that a newer release has stored."""

import pytest

from quotas.ledger.models.workloads import Ledger
from quotas.policy import store as policy_store
from quotas.policy.models import PolicySettings, Pool, Team
from quotas.policy.spec import InvalidPolicyError
from tests.world import PRODUCT, team

SETTINGS = {"gangSeconds": 9, "halfLife": 5, "unassignedNamespaces": {"team": "vision", "until": "noon"}}
GUARD = {"resources": ["a.io/b"], "exempt": {"labels": ["x"], "vendors": False}}
LOAD = {"syncPolicy": [{"name": "cpu", "period": "1m", "jitter": 1}], "smoothing": {"window": 3}}
BUDGETS = [{"gpuHours": 5, "period": "week", "carry": 1}, {"gpuHours": 9, "carry": 2}, {"kilowattHours": 7}]
TAINTS = [{"key": "a", "effect": "NoSchedule", "grace": 1}, {"key": "b", "effect": "NoSchedule", "grace": 2}]


@pytest.fixture(autouse=True)
def _stored_by_a_newer_release(world):
    world.start(team("vision", any=8), pools=[{"name": "big", "nodeSelector": {PRODUCT: "t4"}}])
    for section, values in {"settings": SETTINGS, "guard": GUARD, "load": LOAD, "bookings": {"days": 3}}.items():
        PolicySettings.objects.create(section=section, values=values, from_document=True)
    Team.objects.update(budgets=BUDGETS)
    Pool.objects.update(taints=TAINTS)
    Ledger.objects.update(policy_stamp=f"newer-{id(world)}-{Ledger.objects.get().policy_stamp}")


def stored():
    return dict(PolicySettings.objects.values_list("section", "values"))


def test_what_is_known_applies(world):
    policy = policy_store.load()
    assert (policy.settings.gang_seconds, policy.settings.unassigned_namespaces.team) == (9, "vision")
    assert not policy.guard.exempt.vendors
    assert [budget.gpu_hours for budget in policy.teams[0].budgets] == [5, 9]
    assert [taint.key for taint in policy.pools[0].taints] == ["a", "b"]
    world.running("vision")


def test_saving_keeps_the_unknown_keys_of_what_stays(world):
    world.apply(
        settings={"gangSeconds": None},
        guard={"exempt": None},
        load={"syncPolicy": [{"name": "memory", "period": "1m"}, {"name": "cpu", "period": "2m"}]},
        teams=[{"name": "vision", "budgets": [{"gpuHours": 20}, {"cost": 1, "period": "week"}]}],
        pools=[{"name": "big", "taints": [{"key": "b", "effect": "PreferNoSchedule"}]}],
    )
    metrics = [{"name": "memory", "period": "1m"}, {"name": "cpu", "period": "2m", "jitter": 1}]
    assert stored() == {
        "settings": {"halfLife": 5, "unassignedNamespaces": {"team": "vision", "until": "noon"}},
        "guard": {"resources": ["a.io/b"], "exempt": {"labels": ["x"]}},
        "load": LOAD | {"syncPolicy": metrics},
        "bookings": {"days": 3},
    }
    assert Team.objects.get().budgets == [{"gpuHours": 20, "carry": 2}, {"cost": 1, "period": "week"}, BUDGETS[2]]
    assert Pool.objects.get().taints == [{"key": "b", "effect": "PreferNoSchedule", "grace": 2}]


def test_a_change_of_another_key_and_a_prune_lose_nothing_unknown(world):
    world.apply(teams=[team("vision", any=4)], pools=[{"name": "big", "teams": ["vision"]}], prune=True)
    assert (Team.objects.get().budgets, Pool.objects.get().taints) == (BUDGETS, TAINTS)
    assert stored() == {
        "settings": {"halfLife": 5},
        "guard": {"exempt": {"labels": ["x"]}},
        "load": {"smoothing": {"window": 3}},
        "bookings": {"days": 3},
    }


@pytest.mark.parametrize("document", [{"settings": {"halfLife": 5}}, {"bookings": {}}, {"guard": GUARD}])
def test_a_document_is_still_refused_for_an_unknown_key(world, document):
    with pytest.raises(InvalidPolicyError, match="unknown key"):
        world.apply(**document)
