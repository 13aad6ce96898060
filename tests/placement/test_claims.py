import random

import msgspec
import pytest

from quotas.kube.formats.claims import ClaimObject, DeviceClassObject, SliceObject
from quotas.ledger import claims, inventory, pods
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import DeviceClass, DeviceSlice
from quotas.ledger.models.workloads import Charge, Claim, Workload
from quotas.ledger.state import current_snapshot
from tests.placement import dra
from tests.world import GPU, team

H100, T4 = dra.device("NVIDIA H100 80GB HBM3"), dra.device("Tesla T4")
MIG = [dra.device("NVIDIA H100 80GB HBM3", "mig", profile=profile) for profile in ("1g.10gb", "3g.40gb")]
MODELS = [{"name": "h100", "products": ["NVIDIA-H100*"]}, {"name": "t4", "products": ["Tesla-T4"]}]


def see(*objects):
    with lock_ledger() as txn:
        for item in objects:
            match item["kind"]:
                case "ResourceClaim":
                    claims.record(txn, [msgspec.convert(item, ClaimObject).row()])
                case "DeviceClass":
                    inventory.record(txn, DeviceClass, [msgspec.convert(item, DeviceClassObject).row()])
                case "ResourceSlice":
                    inventory.record(txn, DeviceSlice, [msgspec.convert(item, SliceObject).row()])


@pytest.fixture
def world(world):
    world.start(team("vision", h100=2), nodes=[], models=MODELS)
    world.add_nodes("big", "small", "split", allocatable={})
    see(
        dra.device_class(dra.NVIDIA, kind="gpu"),
        dra.device_class("mig.nvidia.com", kind="mig"),
        dra.device_class("nic", "nic.example.com"),
        dra.resource_slice("big", *[H100] * 4),
        dra.resource_slice("small", T4),
        dra.resource_slice("split", *MIG),
    )
    return world


def user(world, *names, **facts):
    return world.pod("vision", **{"requests": {}, "claims": names} | facts)


@pytest.mark.parametrize("allocation_seen", [True, False])
@pytest.mark.parametrize("gone", ["slice", "class", "claim", "node"])
def test_a_bound_pod_keeps_its_devices_while_an_object_is_missing(world, gone, allocation_seen):
    claim = dra.claim("a", "vision", count=2)
    see(claim)
    pod = user(world, "a")
    assert world.filter(pod, ["big"]).passed == ["big"]
    see(dra.allocated(claim, "big", 0, 1) if allocation_seen else claim)
    world.see(pod, node="big")
    if gone == "node":
        world.remove_node("big")
    with lock_ledger() as txn:
        inventory.record(txn, DeviceSlice, [], [f"big-{dra.NVIDIA}"] if gone == "slice" else [])
        inventory.record(txn, DeviceClass, [], [dra.NVIDIA] if gone == "class" else [])
        claims.record(txn, [], ["vision/a"] if gone == "claim" else [])
    world.tend(after=3600)
    assert world.used("vision") == {"h100": 2, "any": 2}
    assert Charge.objects.count() == 1


def test_a_claim_counts_under_the_model_of_its_slice(world):
    see(*(dra.claim(name, "vision", count=2) for name in "ab"))
    first, second = user(world, "a"), user(world, "b")
    assert world.filter(first, ["big", "small"]).passed == ["big"]
    assert world.filter(second, ["big"]).refusal.text == "team vision: h100 quota of 2 has no room for 2 more"
    see(dra.allocated(dra.claim("a", "vision", count=2), "big", 0, 1))
    first = world.see(first, node="big")
    assert (world.used("vision")["h100"], world.row(first).bypassed) == (2, False)
    world.end(first)
    assert world.wake() == [second.uid]
    assert current_snapshot().capacity("big")["h100"] == 4_000_000


def test_claims_and_plain_gpus_share_one_quota(world):
    world.add_nodes("plain", labels={"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})
    world.running("vision", 2, "plain")
    see(dra.claim("a", "vision"))
    assert world.filter(user(world, "a"), ["big"]).refusal.code == "quota_full"


def test_a_shared_claim_counts_once_until_its_last_pod_ends(world):
    claim = dra.claim("shared", "vision", count=2)
    see(claim)
    first, second, third = (user(world, "shared") for _ in range(3))
    assert (world.filter(first, ["big"]).passed, world.filter(second, ["big"]).passed) == (["big"], [])
    see(dra.allocated(claim, "big", 0, 1))
    assert world.wake() == [second.uid]
    for pod in (second, third):
        assert world.filter(pod, ["big"]).passed == ["big"]
    first, second = world.see(first, node="big"), world.see(second, node="big")
    for leaving in (first, second):
        assert world.used("vision")["h100"] == 2
        world.end(leaving)
    assert world.used("vision")["h100"] == 2  # held for the third, which is about to bind
    world.end(world.see(third, node="big"))
    assert (world.used("vision"), Workload.objects.filter(bypassed=True).count()) == ({}, 0)


def test_sharers_found_running_are_charged_once_from_the_start(world):
    see(dra.allocated(dra.claim("shared", "vision", "mig.nvidia.com"), "split", 0))
    world.list_pods(*(user(world, "shared", node="split") for _ in range(3)))
    assert list(Charge.objects.values_list("model", "amount")) == [("h100", 142_857)]


def test_a_slice_is_held_at_the_largest_and_charged_as_allocated_whichever_event_is_first(world):
    claim = dra.claim("a", "vision", "mig.nvidia.com")
    see(claim)
    pod = user(world, "a")
    assert world.filter(pod).passed == ["split"]
    world.see(pod, node="split")
    assert world.used("vision")["h100"] == 0.428571
    see(dra.allocated(claim, "split", 0))
    assert world.used("vision")["h100"] == 0.142857
    with lock_ledger() as txn:
        inventory.record(txn, DeviceSlice, [], [f"split-{dra.NVIDIA}"])  # as when the driver restarts
    assert world.used("vision")["h100"] == 0.142857


def test_the_totals_agree_with_the_charges_while_a_claims_model_is_unknown(world):
    see(dra.resource_slice("big", H100, T4), dra.claim("a", "vision"))
    world.see(user(world, "a"), node="big")
    with lock_ledger() as txn:
        assert txn.recount() == []


def test_all_means_the_devices_of_the_node(world):
    see(dra.claim("a", "vision", allocationMode="All"))
    assert world.filter(user(world, "a"), ["big"]).refusal.text == "team vision: h100 quota of 2 can never hold 4"


def test_of_alternatives_a_node_needs_one(world):
    claim = dra.claim("a", "vision")
    alternatives = [{"deviceClassName": "mig.nvidia.com"}, {"deviceClassName": dra.NVIDIA, "count": 2}]
    claim["spec"]["devices"]["requests"] = [{"name": "gpu", "firstAvailable": alternatives}]
    see(claim)
    assert world.filter(user(world, "a"), ["big"]).passed == ["big"]
    assert world.used("vision")["h100"] == 2


@pytest.mark.parametrize("class_name", [dra.NVIDIA, "nic"])
def test_a_claim_that_is_not_stored_is_not_now_and_wakes_its_pod(world, class_name):
    pod = user(world, "late")
    assert world.filter(pod, ["big"]).refusal.code == "unknown_claim"
    see(dra.claim("late", "vision", class_name))
    assert world.wake() == [pod.uid]
    assert world.filter(pod, ["big"]).passed == ["big"]
    world.see(pod, node="big")
    assert Workload.objects.live().count() == (class_name != "nic")


def test_a_pod_with_other_devices_is_none_of_ours(world):
    see(dra.claim("nic", "vision", "nic"), dra.claim("look", "vision", adminAccess=True))
    for name in ("nic", "look"):
        pod = user(world, name)
        assert world.filter(pod).passed == ["big", "small", "split"]
        world.see(pod, node="big")
    assert not Workload.objects.exists()


def test_where_claims_cannot_be_read_only_plain_gpus_count(world):
    with lock_ledger() as txn:
        pods.begin_list(txn, with_claims=False)
    world.add_nodes("h100-1")
    assert world.filter(user(world, "unread", requests={GPU: 2}), ["h100-1"]).passed == ["h100-1"]


@pytest.mark.parametrize("seed", range(8))
def test_in_any_order_of_events_devices_stay_within_the_limit_and_nothing_leaks(world, seed):
    chance, names = random.Random(seed), ["a", "b", "c", "d"]
    see(*(dra.claim(name, "vision") for name in names))
    waiting, bound, late = [user(world, chance.choice(names)) for _ in range(14)], [], []
    while waiting or bound or late:
        step = chance.choice(["schedule", "schedule", "end", "deliver"])
        if step == "schedule" and waiting and world.filter(pod := chance.choice(waiting), ["big"]).passed:
            waiting.remove(pod)
            bound.append(pod)
            allocation = dra.allocated(dra.claim(pod.claims[0], "vision"), "big", names.index(pod.claims[0]))
            late += [lambda pod=pod: world.see(pod, node="big"), lambda claim=allocation: see(claim)]
        elif step == "end" and bound:
            pod = bound.pop(chance.randrange(len(bound)))
            late.append(lambda pod=pod: world.see(pod, node="big", over=True))
        elif step == "deliver" and late:
            late.pop(chance.randrange(len(late)))()
        in_use = len({pod.claims[0] for pod in bound})
        assert in_use <= min(2, world.used("vision").get("h100", 0))
    assert world.used("vision") == {}
    assert not Claim.objects.exclude(users=[]).exists()


def test_a_partition_as_large_as_its_card_is_held_as_one(world):
    whole = dra.device("NVIDIA H100 80GB HBM3", "mig", profile="7g.80gb")
    claim = dra.claim("a", "vision", "mig.nvidia.com")
    see(dra.resource_slice("split", MIG[0], whole), claim)
    pod = user(world, "a")
    assert world.filter(pod).passed == ["split"]
    assert world.used("vision") == {"h100": 1, "any": 1}
    see(dra.allocated(claim, "split", 1))
    assert not world.row(world.see(pod, node="split")).bypassed
    assert world.used("vision") == {"h100": 1, "any": 1}


def test_a_class_that_rules_partitions_out_is_held_as_whole_cards(world):
    whole = dra.device_class("whole")
    whole["spec"]["selectors"].append({"cel": {"expression": f"!(device.attributes['{dra.NVIDIA}'].type == 'mig')"}})
    see(whole, dra.resource_slice("split", MIG[0], H100), dra.claim("a", "vision", "whole"))
    assert sorted(world.filter(user(world, "a")).passed) == ["big", "split"]
    assert world.used("vision")["h100"] == 1


def test_a_sharer_admitted_just_after_the_claim_was_given_up_keeps_its_quota(world):
    claim = dra.claim("shared", "vision", count=2)
    see(dra.allocated(claim, "big", 0, 1), dra.claim("other", "vision"))
    first = world.see(user(world, "shared"), node="big")
    assert world.filter(user(world, "shared"), ["big"]).passed == ["big"]
    see(claim)  # both events are late, and the claim's comes first
    world.end(first)
    assert world.filter(user(world, "other"), ["big"]).passed == []


def test_a_pod_whose_gpu_claim_is_made_after_its_other_claim_can_still_start(world):
    pod = world.see(user(world, "nic"))
    see(dra.claim("nic", "vision", "nic"))
    see(dra.claim("from-template", "vision"))
    pod = world.see(pod, claims=("from-template", "nic"))
    assert world.filter(pod, ["big"]).passed == ["big"]
    assert world.used("vision")["h100"] == 1


def test_a_claim_that_got_no_gpu_is_not_charged(world):
    claim = dra.claim("a", "vision")
    alternatives = [{"deviceClassName": dra.NVIDIA}, {"deviceClassName": "nic"}]
    claim["spec"]["devices"]["requests"] = [{"name": "gpu", "firstAvailable": alternatives}]
    see(claim)
    pod = user(world, "a")
    assert world.filter(pod, ["big"]).passed == ["big"]
    results = [{"driver": "nic.example.com", "pool": "big", "device": "nic-0"}]
    see(claim | {"status": {"allocation": {"devices": {"results": results}}}})
    world.see(pod, node="big")
    assert world.used("vision") == {}


def test_gpus_got_through_a_class_that_names_no_driver_are_charged(world):
    vague = dra.device_class("vague")
    vague["spec"]["selectors"] = [{"cel": {"expression": "device.driver.startsWith('gpu.')"}}]
    see(vague, dra.allocated(dra.claim("a", "vision", "vague"), "big", 0))
    pod = world.see(user(world, "a"), node="big")
    assert (world.used("vision")["h100"], world.row(pod).bypassed) == (1, True)


def test_a_pod_that_overtook_its_claim_is_woken_to_hear_the_true_reason(world):
    see(dra.claim("first", "vision", count=2))
    assert world.filter(user(world, "first"), ["big"]).passed
    early = user(world, "late")
    assert "has not seen the pod's ResourceClaim" in world.filter(early, ["big"]).refusal.text
    see(dra.claim("late", "vision"))
    assert world.wake() == [early.uid]
    assert world.filter(early, ["big"]).refusal.text == "team vision: h100 quota of 2 has no room for 1 more"
    assert world.wake() == []
