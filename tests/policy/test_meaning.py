"""Whose a namespace is, what a node's GPUs are called, and what a team inherits."""

import pytest

from quotas.ledger.state import current_snapshot
from quotas.planner.amounts import GPU
from tests.policy.documents import apply
from tests.world import PRODUCT

pytestmark = pytest.mark.django_db

TEAMS = """
teams:
- {name: named, namespaces: [lab-x]}
- {name: pattern, namespaces: ["lab-*", "*-lab", "run-?"]}
- {name: selector, namespaceSelector: {team: s, tier: gpu}}
"""
SELECTED = {"team": "s", "tier": "gpu"}


@pytest.mark.parametrize(
    ("namespace", "labels", "owner"),
    [
        ("lab-x", SELECTED, "named"),
        ("lab-y", {}, "pattern"),
        ("lab-lab", {}, "pattern"),
        ("run-1", {}, "pattern"),
        ("run-12", {}, ""),
        ("my-lab-y", {}, ""),
        ("other", SELECTED | {"more": "x"}, "selector"),
        ("other", {"team": "s"}, ""),
        ("lab-y", SELECTED, ""),
    ],
)
def test_ownership(world, namespace, labels, owner):
    apply(TEAMS)
    world.add_namespace(namespace, **labels)
    assert current_snapshot().team_of(namespace) == owner


def test_an_ambiguous_namespace_is_flagged_and_goes_to_the_default_team(world):
    world.add_namespace("lab-y", **SELECTED)
    assert apply(TEAMS).warnings == ["namespace lab-y matches pattern and selector, so it counts as unassigned"]
    apply("settings: {unassignedNamespaces: {team: named}}")
    assert current_snapshot().team_of("lab-y") == "named"


@pytest.mark.parametrize(
    ("labels", "model"),
    [
        ({PRODUCT: "NVIDIA-A10"}, "a10"),
        ({PRODUCT: "NVIDIA-A100-SXM4"}, "a100"),
        ({PRODUCT: "nvidia-a100"}, "a100"),
        ({PRODUCT: "NVIDIA-A100", "card": "l4"}, "l4"),
        ({"card": "l4", "spot": "yes"}, "l4-spot"),
        ({PRODUCT: "Tesla-T4"}, "Tesla-T4"),
        ({PRODUCT: "any"}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_model_names(labels, model):
    apply("""
models:
- {name: a10, products: ["NVIDIA-A10*"]}
- {name: a100, products: ["NVIDIA-A100*"]}
- {name: l4, nodeSelector: {card: l4}}
- {name: l4-spot, nodeSelector: {card: l4, spot: yes}}""")
    assert current_snapshot().policy_index.model_of(labels.get("nvidia.com/gpu.product"), labels) == model


def test_an_added_resource_has_its_own_size_and_label(world):
    apply("resources: [{name: example.com/npu, gpus: 0.25, modelLabel: kind}]")
    world.add_nodes("t4-1", labels={"kind": "n1"})
    charge = current_snapshot().charge({"example.com/npu": 2, "example.com/nic": 1}, "t4-1")
    assert charge == {"n1": GPU // 2, "any": GPU // 2}


def test_mode_comes_from_the_nearest_team_that_sets_one_and_guarantees_add_up():
    apply("""
teams:
- {name: top, mode: observe}
- {name: a, parent: top, quotas: [{model: t4, guaranteed: 2}]}
- {name: b, parent: top, mode: enforce, quotas: [{model: t4, guaranteed: 1}]}
- {name: other}""")
    policy_index = current_snapshot().policy_index
    assert [name for name in policy_index.teams if policy_index.observes(name)] == ["a", "top"]
    assert policy_index.guarantees["top"] == {"t4": 3 * GPU, "any": 3 * GPU}
