"""A label, a resource, a Node or a namespace that is absent for a while changes nothing. A real change does."""

from fractions import Fraction

import msgspec
import pytest

from quotas.kube.formats.objects import NodeObject
from quotas.ledger import inventory
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Capacity, MissingFacts, Node
from quotas.ledger.models.workloads import Charge
from quotas.ledger.state import current_snapshot
from quotas.sandbox import manifests
from tests.world import GPU, PRODUCT, team

REPLICAS, COUNT, CLOUD = f"{GPU}.replicas", f"{GPU}.count", "cloud.google.com/gke-accelerator"
LONG = 3600
SPOT = {"name": "spot", "nodeSelector": {"capacity": "spot"}}
FAST = {"name": "fast", "nodeSelector": {"class": "fast"}}


def charges(pod):
    return list(Charge.objects.filter(uid=pod.uid).order_by("id").values_list("team", "model", "amount", "pools"))


def selecting(name, **limits):
    return team(name, namespaces=[], **limits) | {"namespaceSelector": {"team": name}}


LOSSES = {
    "the product": lambda world, labels: world.set_node("n", {k: v for k, v in labels.items() if k != PRODUCT}),
    "every label": lambda world, labels: world.set_node("n", {}),
    "the resource": lambda world, labels: world.set_node("n", labels, {}),
    "its units": lambda world, labels: world.set_node("n", labels, {GPU: 0}),
    "the Node": lambda world, labels: world.remove_node("n"),
    "the Node, which comes back bare": lambda world, labels: (world.remove_node("n"), world.set_node("n", {}, {})),
}
NODES = {
    "whole": ({PRODUCT: "a100"}, 8, "a100", 1),
    "with the cloud's name too": ({PRODUCT: "a100", CLOUD: "nvidia-tesla-a100"}, 8, "a100", 1),
    "time-sliced": ({PRODUCT: "a100-SHARED", REPLICAS: "4"}, 32, "a100", Fraction(1, 4)),
    "sliced, by its count": ({PRODUCT: "a100", COUNT: "2"}, 8, "a100", Fraction(1, 4)),
    "MIG": ({PRODUCT: "a30-MIG-1g.6gb"}, 8, "a30", Fraction(1, 4)),
    "named by a selector": ({PRODUCT: "a100", "class": "fast"}, 8, "fast", 1),
}


@pytest.mark.parametrize("seconds", [2, LONG])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", NODES)
def test_a_bound_pod_keeps_its_model_share_and_price_and_frees_no_quota(world, kind, loss, seconds):
    labels, units, model, share = NODES[kind]
    labels = labels | {"capacity": "spot"}
    world.start(team("vision", **{model: float(4 * share)}), nodes=[], models=[FAST], pools=[SPOT])
    for name in ("n", "other"):
        world.set_node(name, labels, {GPU: units})
    running, waiting = world.running("vision", 4, "n"), world.refused("vision", 4)

    LOSSES[loss](world, labels)
    world.tend(after=seconds)
    assert world.wake() == []
    assert world.filter(waiting).passed == []
    world.set_node("n", labels, {GPU: units})

    assert charges(running) == [("vision", model, 4 * share * 10**6, ["spot"])]
    assert world.row(running).missing == {}
    assert not MissingFacts.objects.exists()


def test_a_node_that_lost_its_label_does_not_pass_for_another_model(world):
    world.start(team("vision", a100=4, any=16), nodes=["a100-1", "a100-2"])
    world.running("vision", 4)
    world.set_node("a100-2", {})
    assert world.filter(world.pod("vision", 4)).refusal.text == "team vision: a100 quota of 4 has no room for 4 more"
    assert list(Capacity.objects.values_list("model", "until").distinct()) == [("a100", None)]


def test_after_the_grace_only_a_node_in_use_keeps_its_product(world):
    world.start(team("vision", any=16), nodes=["a100-1", "a100-2"])
    pod = world.running("vision", 1)
    for name in ("a100-1", "a100-2"):
        world.set_node(name, {})
    world.tend(after=LONG)
    assert [set(current_snapshot().capacity(name)) for name in ("a100-1", "a100-2")] == [
        {"a100", "any"},
        {"unknown", "any"},
    ]
    world.end(pod)
    world.tend()
    assert current_snapshot().models_on_nodes == {"unknown"}
    assert not MissingFacts.objects.exists()


@pytest.mark.parametrize("loss", ["every label", "the Node"])
def test_a_binding_that_is_seen_after_the_loss_gets_the_model(world, loss):
    world.start(team("vision", a100=4), nodes=[])
    world.set_node("n", {PRODUCT: "a100"})
    pod = world.pod("vision", 4)
    assert world.filter(pod).passed == ["n"]
    LOSSES[loss](world, {})
    world.see(pod, node="n")
    world.tend(after=LONG)
    assert (world.used("vision"), world.row(pod).bypassed) == ({"a100": 4, "any": 4}, False)


@pytest.mark.parametrize(("capacity", "gpus"), [(8, 1), (4, 2)], ids=["a card fails", "the cards are split anew"])
def test_the_share_follows_the_capacity_and_not_what_is_healthy(world, capacity, gpus):
    def see_node(capacity, allocatable):
        manifest = manifests.node("n", capacity, "a100", labels={COUNT: "2"})
        manifest["status"]["allocatable"][GPU] = str(allocatable)
        with lock_ledger() as txn:
            inventory.record(txn, Node, [msgspec.convert(manifest, NodeObject).row()])

    world.start(team("vision", any=8), nodes=[])
    see_node(8, 8)
    world.running("vision", 4, "n")
    see_node(capacity, 4)
    assert world.used("vision")["a100"] == gpus


@pytest.mark.parametrize(
    "steps",
    [
        [({}, 8)],
        [({}, 32), ({}, 8)],
        [({REPLICAS: "4", COUNT: "8"}, 8), ({COUNT: "8"}, 8)],
        [({REPLICAS: "4"}, 8), ({}, 8), LONG],
    ],
)
def test_the_end_of_time_slicing_is_a_real_change(world, steps):
    world.start(team("vision", a100=8), nodes=[])
    world.set_node("n", {PRODUCT: "a100", REPLICAS: "4"}, {GPU: 32})
    world.running("vision", 1, "n")
    for step in steps:
        if step == LONG:
            world.tend(after=LONG)
        else:
            world.set_node("n", {PRODUCT: "a100", **step[0]}, {GPU: step[1]})
    assert world.row(world.running("vision", 2, "n")).amounts["a100"] == 2 * 10**6


@pytest.mark.parametrize("labels", [{PRODUCT: ""}, {"node.kubernetes.io/instance-type": "k3s"}, {"age": "new"}])
@pytest.mark.parametrize("model", ["a100", "fast"])
def test_a_label_that_says_nothing_replaces_nothing(world, labels, model):
    world.start(team("vision", any=8), nodes=[], models=[FAST, {"name": "old", "nodeSelector": {"age": "old"}}])
    world.set_node("n", {PRODUCT: "a100", "class": model})
    pod = world.running("vision", 1, "n")
    world.set_node("n", labels)
    assert charges(pod) == [("vision", model, 10**6, [])]


@pytest.mark.parametrize("loss", ["every label", "the Node, which comes back bare"])
def test_a_pool_stays_closed_and_priced_while_the_labeller_restarts(world, loss):
    world.start(team("vision", any=8), team("speech", any=8), nodes=[], pools=[SPOT | {"teams": ["vision"]}])
    world.set_node("n", {PRODUCT: "a100", "capacity": "spot"})
    pod = world.pod("vision")
    assert world.filter(pod).passed == ["n"]
    LOSSES[loss](world, {})
    assert world.filter(world.pod("speech")).refusal.code == "pool"
    assert charges(world.see(pod, node="n")) == [("vision", "a100", 10**6, ["spot"])]


def test_a_missing_namespace_stays_with_the_team_whose_pattern_it_matches(world):
    world.start(team("vision", namespaces=["v-*"], a100=4), selecting("speech", a100=4))
    for name in ("v-1", "v-2"):
        world.add_namespace(name)
    running, _ = world.running("v-1", 4), world.refused("v-2", 4)
    world.remove_namespace("v-1")
    world.tend(after=LONG)
    assert (world.wake(), charges(running)) == ([], [("vision", "a100", 4 * 10**6, [])])


@pytest.mark.parametrize("seconds", [2, LONG])
@pytest.mark.parametrize(
    ("labels", "used"),
    [
        ({PRODUCT: "t4"}, {"t4": 4, "any": 4}),  # and the replicas went with the old product
        ({CLOUD: "l4"}, {"l4": 4, "any": 4}),
        ({REPLICAS: "2"}, {"a100": 2, "any": 2}),
        ({"class": "fast"}, {"fast": 1, "any": 1}),
    ],
)
def test_a_new_value_applies_after_an_absence(world, labels, used, seconds):
    world.start(team("vision", any=8), nodes=[], models=[FAST])
    world.set_node("n", {PRODUCT: "a100", REPLICAS: "4"})
    world.running("vision", 4, "n")
    world.set_node("n", {})
    world.tend(after=seconds)
    world.set_node("n", labels)
    assert world.used("vision") == used


@pytest.mark.parametrize("loss", ["every label", "the Node"])
def test_a_change_of_policy_applies_during_an_absence(world, loss):
    world.start(team("vision", any=8), team("speech", any=8), nodes=[], pools=[SPOT])
    world.set_node("n", {PRODUCT: "a100", "capacity": "spot"})
    pod = world.running("vision", 1, "n")
    LOSSES[loss](world, {})
    world.tend(after=LONG)
    world.apply(models=[{"name": "big", "products": ["a100"]}])
    world.apply(teams=[team("vision", namespaces=[], any=8), team("speech", namespaces=["vision"], any=8)])
    assert charges(pod)[-1] == ("speech", "big", 10**6, ["spot"])
    world.apply(pools=[SPOT | {"nodeSelector": {"capacity": "preemptible"}}])
    assert charges(pod)[-1] == ("speech", "big", 10**6, [])


def test_a_node_taken_out_of_a_pool_is_out_for_new_pods_at_once(world):
    steady = {"name": "steady", "nodeSelector": {"steady": "true"}}
    world.start(team("vision", any=8), nodes=[], pools=[SPOT, steady])
    world.set_node("n", {PRODUCT: "a100", "capacity": "spot"})
    old = world.running("vision", 1, "n")
    world.set_node("n", {PRODUCT: "a100"})
    new = world.running("vision", 1, "n")
    assert [charges(pod)[-1][-1] for pod in (old, new)] == [["spot"], []]
    world.set_node("n", {PRODUCT: "a100", "steady": "true"})
    assert [charges(pod)[-1][-1] for pod in (old, new)] == [["steady"], ["steady"]]


@pytest.mark.parametrize("unassigned", ["allow", "deny", {"team": "rest"}])
@pytest.mark.parametrize("lose", [lambda w: w.add_namespace("lab"), lambda w: w.remove_namespace("lab")])
def test_a_namespace_that_lost_its_label_frees_no_quota_and_escapes_none(world, unassigned, lose):
    world.start(selecting("vision", a100=4), team("rest", any=8), settings={"unassignedNamespaces": unassigned})
    for name in ("lab", "second"):
        world.add_namespace(name, team="vision")
    running = world.running("lab", 4)
    waiting = [world.refused(name, 4, ["a100-1"]) for name in ("lab", "second")]

    lose(world)
    world.tend(after=2)
    assert world.wake() == []
    assert [world.filter(pod, ["a100-1"]).passed for pod in (*waiting, world.pod("lab"))] == [[], [], []]
    world.add_namespace("lab", team="vision")

    assert charges(running) == [("vision", "a100", 4 * 10**6, [])]
    world.end(running)
    assert world.wake() == [waiting[0].uid]


def test_under_deny_a_namespace_that_lost_its_label_starts_nothing_until_it_is_back(world):
    world.start(selecting("vision", a100=4), settings={"unassignedNamespaces": "deny"})
    world.add_namespace("lab", team="vision")
    world.add_namespace("lab")
    pod = world.refused("lab")
    world.add_namespace("lab", team="vision")
    assert world.wake() == [pod.uid]


def test_a_label_that_stays_away_takes_only_unbound_pods_from_the_team(world):
    world.start(selecting("vision", a100=4), selecting("speech", a100=8))
    world.add_namespace("lab", team="vision")
    running, waiting = world.running("lab", 4), world.refused("lab", 4, ["a100-1"])
    world.add_namespace("lab")
    world.tend(after=LONG)
    assert (world.row(running).team, world.row(waiting).team) == ("vision", "")
    assert world.wake() == [waiting.uid]
    world.add_namespace("lab", team="speech")
    assert [charge[0] for charge in charges(running)] == ["vision", "speech"]


def test_a_namespace_that_another_team_now_selects_moves_at_once(world):
    speech = team("speech", namespaces=[], a100=8) | {"namespaceSelector": {"group": "speech"}}
    world.start(selecting("vision", a100=4), speech)
    world.add_namespace("lab", team="vision")
    pod = world.running("lab", 4)
    world.add_namespace("lab", group="speech")
    assert world.row(pod).team == "speech"


def test_a_pod_that_overtook_its_node_is_asked_again_for_the_true_reason(world):
    world.start(team("vision", a100=0), nodes=[])
    pod = world.refused("vision", nodes=["a100-1"])
    world.add_nodes("a100-1")
    assert world.wake() == [pod.uid]
    assert world.filter(pod).refusal.code == "forbidden"
    assert world.wake() == []
