"""Order, waking and preemption under a real scheduler."""

import pytest

from quotas.sandbox import manifests
from tests.cluster.harness import eventually, frozen_watcher, scheduler_message

NO_ROOM = "has no room for"


@pytest.fixture(scope="module", autouse=True)
def _priorities(plane):
    plane.add(manifests.priority_class("high", 1000))


def test_a_raised_limit_wakes_those_that_fit_on_a_silent_cluster(case):
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.run("running")
    for name in ("first", "second", "third"):
        case.refused(name, NO_ROOM)
    case.set_limits(a100=3)
    case.await_bound("running", "first", "second")
    assert case.woken() == {"first", "second"}


def test_freed_quota_goes_to_the_first_in_queue_although_the_watcher_lags(case, portal):
    case.set_limits(a100=1)
    case.add_nodes("a100-1")
    case.run("running")
    case.refused("old", NO_ROOM)
    case.refused("urgent", NO_ROOM, priority_class="high")
    with frozen_watcher(portal):
        # The scheduler retries both at once, is refused by a ledger that has not heard, and backs off.
        case.end("running")
        case.refused("newcomer", NO_ROOM)
    eventually(lambda: case.recorded("running", "state"), "ended")
    case.submit("latecomer")  # has no back-off to sit out
    for name in ("urgent", "old", "newcomer"):
        assert set(eventually(case.bound)) == {name}
        case.end(name)


def test_a_raised_limit_is_kept_for_the_first_in_queue_until_the_watcher_wakes_it(case, portal):
    case.set_limits(a100=0)
    case.add_nodes("a100-1")
    case.refused("first", "a100 quota of 0 forbids it")
    with frozen_watcher(portal):
        case.set_limits(a100=1)
        case.refused("newcomer", NO_ROOM)
    case.await_bound("first")


def test_a_pod_that_does_not_take_its_turn_is_passed_over(case, plane):
    case.set_limits(a100=0)
    case.add_nodes("a100-1", "a100-2")
    case.refused("first", "forbids it", node_selector={"kubernetes.io/hostname": f"{case.name}-a100-1"})
    case.refused("second", "forbids it")
    plane.cluster.patch(f"/api/v1/nodes/{case.name}-a100-1", {"spec": {"unschedulable": True}})
    case.set_limits(a100=1)
    case.await_bound("second")


@pytest.mark.parametrize("victims_are_ours", [False, True], ids=["another team's victims", "own victims"])
def test_six_urgent_pods_under_a_limit_that_fits_one_evict_only_what_it_needs(case, new_case, portal, victims_are_ours):
    other = new_case()
    portal.apply({"teams": [case.team(any=2), other.team(any=14)]})
    case.add_nodes(*(f"a100-{number}" for number in range(7)), gpus=2)
    if victims_are_ours:
        case.run("low-a", "low-b", node_selector={"kubernetes.io/hostname": f"{case.name}-a100-0"})
    others = [f"low-{number}" for number in range(12 if victims_are_ours else 14)]
    other.run(*others, node_selector=case.labels)

    urgent = {f"urgent-{number}" for number in range(6)}
    case.submit(*urgent, gpus=2, priority_class="high")
    (winner,) = eventually(lambda: urgent & set(case.bound()))
    for name in urgent - {winner}:
        eventually(lambda name=name: scheduler_message(case.get(name)))
        assert case.recorded(name, "refusal") == f"team {case.name}: any-model quota of 2 has no room for 2 more"
    assert set(case.bound()) == {winner}
    assert len([pod for pod in other.pods().values() if "deletionTimestamp" not in pod["metadata"]]) == 12
    assert not [name for name in urgent - {winner} if case.get(name)["status"].get("nominatedNodeName")]


def test_on_a_full_cluster_an_urgent_pod_evicts_only_once_it_has_quota(case, new_case, portal):
    other = new_case()
    portal.apply({"teams": [case.team(any=0), other.team(any=2)]})
    case.add_nodes("a100-1", gpus=2)
    other.run("low-1", "low-2", node_selector=case.labels)
    case.run("cpu", gpus=0)
    case.refused("urgent", "Insufficient nvidia.com/gpu", priority_class="high")
    assert len(other.bound()) == 2
    case.set_limits(any=1)
    case.end("cpu")  # 1.34 ignores a wake for a pod that found no node; the end of any pod makes it try again
    case.await_bound("urgent")
    assert len(other.bound()) == 1
