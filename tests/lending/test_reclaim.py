import pytest

from quotas.ledger import admission, state, tallies
from quotas.ledger.models.inventory import Node
from quotas.ledger.models.reclaim import Eviction, Reclaim
from quotas.ledger.models.workloads import Workload
from quotas.planner.demand import Share
from quotas.planner.refusals import Code
from quotas.pruning import tasks
from tests.cast import People
from tests.ledger.test_gate import passing
from tests.lending.playing import ON, ONE, advance, evicted, fill, review, search, stopping, team, uids, unplaced


def planned():
    return dict(Workload.objects.exclude(planned_node="").values_list("uid", "planned_node"))


@pytest.fixture
def lent(world):
    """One node, full of borrowers. The last is the youngest."""
    world.start(team("owner", 4, 8), team("guest"), nodes=ONE, settings=ON)
    return fill(world, "guest", *[1] * 8)


def test_the_youngest_go_and_their_replacement_cannot_take_the_room(world, lent):
    preemptor = unplaced(world, "owner", 2)
    assert evicted(world) == uids(*lent[-2:])
    for pod in lent[-2:]:
        world.end(pod)
        assert evicted(world) == set()
    replacement = world.pod("guest")
    assert world.filter(replacement).refusal.code == Code.NODE_KEPT
    assert world.filter(preemptor).passed == ONE
    world.see(preemptor, node="a100-1")
    advance(world)
    assert (Reclaim.objects.get().stage, planned()) == ("done", {})


def test_a_pod_beyond_the_guarantee_evicts_nobody(world, lent):
    first, second, third = (unplaced(world, "owner", gpus) for gpus in (5, 3, 2))
    assert len(evicted(world)) == 3
    assert [world.row(pod).reserved_for for pod in (first, second, third)] == ["", "reclaim", ""]


def test_a_later_preemptor_uses_what_a_large_victim_leaves_over(world):
    world.start(team("owner", 4), team("guest"), nodes=["a100-1", "a100-2"], settings=ON)
    fill(world, "guest", 8, node="a100-2")
    (younger,) = fill(world, "guest", 8)
    preemptors = [unplaced(world, "owner", 2) for _ in range(2)]
    assert evicted(world) == uids(younger)
    assert planned() == dict.fromkeys(uids(*preemptors), "a100-1")


def test_siblings_go_first_then_low_priority_then_the_least_work(world):
    teams = [team("lab"), team("owner", 8, parent="lab"), team("sibling", parent="lab"), team("guest")]
    world.start(*teams, nodes=["a100-1", "a100-2", "a100-3"], settings=ON)
    urgent = fill(world, "sibling", 4, 4, priority=9)
    four, *ones = fill(world, "sibling", 4, 1, 1, 1, 1, node="a100-2")
    fill(world, "guest", 4, 4, node="a100-3", priority=-9)
    unplaced(world, "owner", 4)
    assert evicted(world) == uids(*ones)
    unplaced(world, "owner", 4)
    assert evicted(world) == uids(four)
    assert {world.row(pod).state for pod in urgent} == {"running"}


def test_a_parents_guarantee_shields_its_children_from_outsiders(world):
    world.start(team("lab", 7), team("guest", parent="lab"), team("owner", 4), nodes=ONE, settings=ON)
    pods = fill(world, "guest", *[1] * 8)
    unplaced(world, "owner", 2)
    assert evicted(world) == set()
    unplaced(world, "owner", 1)
    assert evicted(world) == uids(pods[-1])


def test_an_ancestors_quota_is_taken_back_and_kept_although_nodes_are_free(world):
    teams = [team("lab", limit=4), team("owner", 2, parent="lab"), team("guest", parent="lab"), team("stranger")]
    world.start(*teams, settings=ON)
    older, younger = fill(world, "guest", 2, 2)
    fill(world, "stranger", 1)
    replacement, preemptor = world.refused("guest", 2, priority=100), world.refused("owner", 2)
    assert evicted(world) == uids(younger)
    world.end(younger)
    advance(world)
    assert (world.wake(), world.row(older).state) == ([preemptor.uid], "running")
    assert world.filter(replacement).refusal.code == Code.QUOTA_FULL
    assert world.filter(preemptor).passed


def test_cpu_selectors_and_taints_decide_the_node(world):
    names = ["a100-1", "a100-2", "a100-3", "t4-1"]
    world.start(team("owner", 4), team("guest"), nodes=[], settings=ON)
    Node.objects.bulk_create(
        Node(name=n, labels={"kind": n[0]}, allocatable={"nvidia.com/gpu": 2}, cpu=8000 if n == "a100-2" else 16000)
        for n in names
    )
    Node.objects.filter(name="a100-3").update(taints=[{"key": "x", "effect": "NoSchedule"}])
    world.add_namespace("other")
    pods = {name: fill(world, "guest", 1, 1, node=name, cpu=7000) for name in names}
    unplaced(world, "owner", 1, cpu=10_000, node_terms=[[["kind", "In", ["a"]]]])
    assert evicted(world) == uids(*pods["a100-1"])


def test_a_share_needs_room_on_one_card(world):
    world.start(team("owner", 1), team("guest"), nodes=[], settings=ON)
    world.add_nodes("t4-1", allocatable={"tencent.com/vcuda-core": 200})

    def share(cores):
        return {"requests": {"tencent.com/vcuda-core": cores}, "shares": (Share(cores, 0),)}

    _, younger = fill(world, "guest", 1, 1, node="t4-1", **share(60))
    world.refused("owner", **share(70))
    assert evicted(world) == uids(younger)


def test_minimum_run_time_notice_and_the_cap(world, lent):
    world.apply(settings={"minRunSeconds": 60, "noticeSeconds": 30, "evictionsPerMinute": 2})
    for _ in range(3):
        unplaced(world, "owner")
    assert not search().warn
    world.clock.advance(60)
    assert [told.text[:43] for told in search().warn] == ["Will be evicted at 2030-01-01 00:01:38 UTC "] * 3
    assert [len(advance(world, seconds)) for seconds in (29, 1, 59, 1)] == [0, 2, 0, 1]


@pytest.mark.parametrize("change", ["guarantee", "off", "deleted", "taken"])
def test_nobody_is_evicted_if_the_ground_goes_during_the_notice(world, lent, change):
    world.end(lent[0])
    preemptor = unplaced(world, "owner", 2)
    search()
    match change:
        case "guarantee":
            world.apply(teams=[team("guest", 7)])
        case "off":
            world.apply(settings={"reclaim": False})
        case "deleted":
            world.end(preemptor)
        case "taken":
            world.see(world.pod("guest"), node="a100-1")
    assert (advance(world), Reclaim.objects.earliest("id").stage) == (set(), "cancelled")
    if change == "taken":
        assert len(evicted(world)) == 2  # by a new plan
    else:
        assert (planned(), world.row(preemptor).reserved) == ({}, {})


def test_a_preemptor_that_does_not_bind_gets_no_second_eviction_for_ten_minutes(world, lent):
    unplaced(world, "owner")
    evicted(world)
    world.end(lent[-1])
    advance(world)
    replacement = world.refused("guest")
    advance(world, 61)
    assert (Reclaim.objects.get().stage, world.wake()) == ("failed", [replacement.uid])
    assert world.filter(replacement).passed
    world.see(replacement, node="a100-1")
    world.clock.advance(598)
    assert evicted(world) == set()
    world.clock.advance(2)
    assert evicted(world) == uids(replacement)


def test_a_refused_eviction_is_tried_again_and_then_called_off(world, lent):
    unplaced(world, "owner")
    search()
    assert [len(advance(world, seconds, "refused")) for seconds in (1, 1, 5, 60)] == [1, 0, 1, 0]
    assert Reclaim.objects.values_list("stage", "cause").earliest("id") == ("cancelled", "refused")


def test_observe_mode_only_records(world, lent):
    world.apply(settings={"mode": "observe"})
    preemptors = [unplaced(world, "owner") for _ in range(2)]
    assert evicted(world) == evicted(world) == set()
    assert set(Reclaim.objects.values_list("stage", "evictions__uid")) == {("observed", pod.uid) for pod in lent[-2:]}
    assert (planned(), world.row(preemptors[0]).reserved) == ({}, {})


def test_an_observed_team_is_not_evicted(world, lent):
    world.apply(teams=[team("guest", mode="observe")])
    unplaced(world, "owner")
    assert evicted(world) == set()


def test_protected_pods_are_no_victims_and_cannot_borrow(world):
    world.start(team("owner", 8), team("guest", 2), nodes=ONE)
    (before,) = fill(world, "guest", 1, owner_kind="Notebook")
    plain = fill(world, "guest", 1, 1, 1)
    world.apply(settings=ON | {"protectedPriorityClasses": ["serving"], "protectedOwnerKinds": ["Notebook"]})
    fill(world, "guest", 1, priority_class="serving")
    third = world.pod("guest", priority_class="serving")
    assert world.filter(third).refusal.code == Code.GUARANTEE_FULL
    assert world.filter(world.pod("guest", 3, priority_class="serving")).refusal.code.permanent
    assert admission.approve_preemption(world.pod("owner", 6), {"a100-1": [before.uid]}) == []
    assert evicted(world) == uids(*plain)
    for pod in (*plain, before):
        world.end(pod)
    assert third.uid in world.wake()
    assert tallies.repair(state.current_snapshot().policy_index) == []


def test_the_schedulers_preemption_lets_a_borrower_evict_only_what_is_borrowed(world):
    world.start(team("owner", 4), team("guest", 2), nodes=ONE)
    pods = fill(world, "owner", 2, 2, 2)

    def approves(gpus, victims):
        pod = world.pod("guest", gpus, priority=9)
        nodes = admission.approve_preemption(pod, {"a100-1": sorted(uids(*victims))})
        world.end(pod)
        return bool(nodes)

    assert [approves(4, pods[:1]), approves(4, pods[:2]), approves(2, pods[:2])] == [True, False, True]


@pytest.mark.parametrize("surplus", ["held", "stopping", "preempted", "reclaimed"])
def test_only_pods_that_run_and_stay_make_a_team_a_borrower_to_preempt(world, surplus):
    world.start(team("owner", 4), team("guest"), team("third", 4), nodes=ONE, settings=ON)
    (guaranteed,) = fill(world, "owner", 4)

    def approves(victim):
        return bool(admission.approve_preemption(world.pod("guest", 4, priority=9), {"a100-1": [victim.uid]}))

    match surplus:
        case "held":
            assert [world.see(world.pod("owner", 4, gated=True)).uid] == passing()
        case "stopping":
            stopping(world, *fill(world, "owner", 4))
        case "preempted":
            assert approves(*fill(world, "owner", 4))
        case "reclaimed":
            world.add_nodes("a100-2", gpus=4)
            fill(world, "third", 4, priority=9)
            world.apply(teams=[team("third", 8)])
            fill(world, "owner", 4, node="a100-2")
            unplaced(world, "third", 4)
            assert len(evicted(world)) == 1
    assert not approves(guaranteed)


def test_a_parents_protected_pods_do_not_share_its_part_with_its_childrens(world):
    settings = ON | {"protectedOwnerKinds": ["Notebook"]}
    world.start(team("lab", 3), team("child", 2, parent="lab"), settings=settings)
    fill(world, "child", 2, owner_kind="Notebook")
    fill(world, "lab", 1, owner_kind="Notebook")
    assert world.filter(world.pod("lab", owner_kind="Notebook")).refusal.code == Code.GUARANTEE_FULL
    assert tallies.repair(state.current_snapshot().policy_index) == []


def test_a_small_preemptor_does_not_take_the_node_that_is_kept_for_its_teams_large_pod(world):
    world.start(team("owner", 4), nodes=ONE, settings=ON)
    fill(world, "owner", 1)
    unplaced(world, "owner", 8)
    review(world, 601)
    small = world.refused("owner")
    search()
    assert world.filter(small).refusal.code == Code.NODE_KEPT


def test_a_small_preemptor_does_not_take_the_quota_that_is_kept_for_its_teams_large_pod(world):
    world.start(team("lab", limit=4), team("owner", 2, parent="lab"), team("guest", parent="lab"), settings=ON)
    fill(world, "guest", 1, 1, 1)
    large = world.refused("owner", 4)
    world.tend(after=601)
    world.refused("owner", 2)
    assert (len(evicted(world)), world.row(large).reserved["any"]) == (2, 1_000_000)


def test_old_reclaims_are_pruned_and_open_ones_stay(world, lent):
    preemptor = unplaced(world, "owner")
    search()
    world.end(preemptor)
    advance(world)
    waiting = unplaced(world, "owner")
    search()
    for days, left in ((29, 2), (2, 1)):
        world.clock.advance(days * 86400)
        tasks.prune()
        assert Reclaim.objects.count() == Eviction.objects.count() == left
    assert Reclaim.objects.get().claimant == waiting.uid


def test_each_side_sees_only_its_own_names(cast):
    world = cast.world
    for pod in state.current_snapshot().nodes:
        world.remove_node(pod)
    world.add_nodes("t4-9", gpus=1)
    world.apply(teams=[{"name": "sales", "quotas": [{"model": "t4", "guaranteed": 4}]}], settings=ON)
    world.see(world.pod("vision-ns", name="secret-victim"), node="t4-9")
    unplaced(world, state.current_snapshot().policy_index.teams["sales"].namespaces[0], name="closing")
    assert len(evicted(world)) == 1
    shown = {login: cast.browser(login).get("/lending/").text for login in ("admin", "member", "outsider")}
    assert [("secret-victim" in text, "closing" in text) for text in shown.values()] == [
        (True, True),
        (True, False),
        (False, True),
    ]
    assert "It was evicted at" in cast.browser("member").get("/workloads/pods/vision-ns/secret-victim/").text


def test_a_preemptors_page_says_what_becomes_of_its_guarantee(world, lent):
    browser = People().browser("admin")

    def page(pod):
        return browser.get(f"/workloads/pods/owner/{pod.name}/").text

    world.apply(settings={"reclaim": False, "noticeSeconds": 90})
    within, beyond = unplaced(world, "owner", 4), unplaced(world, "owner", 5)
    assert ["but reclaim is off" in page(pod) for pod in (within, beyond)] == [True, False]
    world.apply(settings=ON | {"minRunSeconds": 60})
    assert "no borrowing pods may be evicted" in page(within)
    world.end(within)
    world.clock.advance(60)
    gated = world.see(world.pod("owner", gated=True))
    search()
    assert "pods that borrow GPUs are being evicted. Their notice period ends within 2 min." in page(gated)


def test_with_reclaim_off_the_pages_say_so(cast):
    browser = cast.browser("member")
    pages = ("/", "/teams/", "/teams/vision/", "/lending/")
    assert all("uarantees are not enforced" in browser.get(path).text for path in pages)
    cast.world.apply(settings=ON)
    assert not any("uarantees are not enforced" in browser.get(path).text for path in pages)
