"""Why a pod waits, and whether one would fit."""

import json

import pytest
import yaml

from quotas.ledger.models.workloads import Ledger
from quotas.planner.amounts import GPU
from quotas.sandbox import manifests
from quotas.workloads.fit import fit_count, fit_manifest
from quotas.workloads.queries import find_pod
from tests.world import PRODUCT, team

A100_ONLY = [[[PRODUCT, "In", ["a100"]]]]


def why(cast, pod):
    return find_pod(cast.viewer("admin"), pod.namespace, pod.name).explanation


def test_a_pod_shows_the_schedulers_reason_the_live_numbers_and_its_place(cast):
    urgent = cast.world.refused("vision-ns", 2, priority=9)
    found = why(cast, cast.waiting)
    assert found.reason == "team vision: a100 quota of 2 has no room for 1 more"
    assert found.advice == (
        "It is 1 GPU short in vision's a100 quota. Other pods must end, or the limit must rise. "
        "Jobs ahead of it in the queue may get that quota first. A grant of 1 a100 GPU for vision would start it now."
    )
    assert "ahead of it in the queue" not in why(cast, urgent).advice
    assert (why(cast, urgent).place, found.place, found.line_length) == (1, 2, 2)
    text = cast.browser("viewer").get("/workloads/pods/vision-ns/secret-queue/").text
    assert "vision, a100: 2 of 2 used" in text
    assert "research, all models: 2 of 8 used" in text


def test_following_the_advice_starts_the_pod_behind_another_and_under_a_full_parent(cast):
    cast.world.apply(teams=[team("research", any=3)])
    cast.world.refused("vision-ns", 1, priority=9)
    found = why(cast, cast.waiting)
    assert "A grant of 2 a100 GPUs for vision, and as many for research above it, would start it now." in found.advice
    cast.world.grant("vision", "a100", 2, raise_parents=["research"])
    assert "this pod's turn" in why(cast, cast.waiting).advice
    assert cast.world.filter(cast.waiting).passed == ["a100-1"]


@pytest.mark.parametrize(
    ("namespace", "gpus", "facts", "advice"),
    [
        ("vision-ns", 3, {}, "A grant of 3 a100 GPUs for vision would start it now"),
        ("vision-ns", 9, {}, "the largest a100 node has 8"),
        ("vision-ns", 1, {"node_terms": [[[PRODUCT, "In", ["t4"]]]]}, "vision needs a quota for t4"),
        ("vision-ns", 9, {"node_terms": [[[PRODUCT, "In", ["t4"]]]]}, "vision needs a quota for t4"),
        ("vision-ns", 1, {"node_terms": [[[PRODUCT, "In", ["h100"]]]]}, "No node both matches"),
        ("sales", 1, {"node_terms": A100_ONLY}, "open the pool"),
        ("sales", 1, {"message": "0/2 nodes are available: 2 volume conflict. preemption: no"}, "such as a volume"),
        ("sales", 1, {"scheduler": "volcano"}, "waits for the scheduler volcano"),
        ("stray", 1, {}, "give the namespace stray to a team"),
    ],
)
def test_what_would_unblock_it(cast, namespace, gpus, facts, advice):
    cast.world.apply(settings={"unassignedNamespaces": "deny"})
    assert advice in why(cast, cast.world.see(cast.world.pod(namespace, gpus, **facts))).advice


@pytest.mark.parametrize("namespace", ["vision-ns", "stray"])
def test_in_observe_mode_the_policy_is_never_blamed(cast, namespace):
    cast.world.apply(settings={"mode": "observe", "unassignedNamespaces": "deny"})
    pod = cast.world.see(cast.world.pod(namespace, 7, node_terms=A100_ONLY))
    assert why(cast, pod).advice == "One a100 node must have 7 GPUs free; the most that any has is 6."
    assert fit_count(cast.viewer("member"), "vision", "a100", 3 * GPU).verdict == "yes"


def test_a_pod_offers_to_ask_only_for_the_quota_that_is_short(cast):
    def offers(login):
        return cast.browser(login).get("/workloads/pods/vision-ns/secret-queue/").text

    assert "/requests/new/?team=vision&amp;model=a100&amp;gpus=1" in offers("member")
    assert "/requests/new/" not in offers("viewer")
    cast.world.apply(teams=[team("research", any=2), team("vision", "research", ["vision-ns"], a100=4)])
    assert "for vision, and as many for research above it" in offers("member")
    cast.world.see(cast.world.pod("stray", 6), node="a100-1", bound_at=cast.world.clock.now)
    assert "/requests/new/?team=vision&amp;model=t4&amp;gpus=1" in offers("member")  # the a100 node is full
    cast.world.see(cast.world.pod("stray", 7), node="t4-1", bound_at=cast.world.clock.now)
    assert "More quota alone would not start it." in offers("member")
    assert "/requests/new/" not in offers("member")


def test_the_link_to_single_pods_follows_the_filters(cast):
    live = cast.browser("member").get("/workloads/?state=waiting&sort=waiting").text.partition('id="live"')[2]
    assert 'href="/workloads/pods/?state=waiting"' in live  # a filter replaces nothing outside this region


def test_free_gpus_on_different_nodes_do_not_add_up(cast):
    cast.world.apply(teams=[team("sales", t4=20)])
    cast.world.add_nodes("t4-2")
    cast.world.running("sales", 2, "t4-2")
    assert (
        why(cast, cast.world.see(cast.world.pod("sales", 8))).advice
        == "One t4 node must have 8 GPUs free; the most that any has is 7."
    )


def test_a_rollout_blocked_by_its_own_old_pods_is_named_and_a_scale_up_is_not(cast):
    def replica(revision):
        return {"owner_kind": "Deployment", "owner_name": "api", "labels": {"pod-template-hash": revision}}

    cast.world.running("sales", 3, "t4-1", **replica("old"))
    cast.world.clock.advance(60)
    surge, more = (cast.world.refused("sales", 3, **replica(revision)) for revision in ("new", "old"))
    assert (why(cast, surge).blocked_by_own_rollout, why(cast, more).blocked_by_own_rollout) == (True, False)
    assert "blocked by its own old pods: 1 of them use 3 GPUs" in cast.browser("outsider").get("/workloads/").text


@pytest.mark.parametrize(
    ("team_name", "model", "gpus", "pods", "verdict", "starting"),
    [
        ("sales", "t4", 3, 1, "yes", 1),
        ("sales", "any", 1, 5, "partly", 3),
        ("sales", "t4", 4, 1, "later", 0),
        ("sales", "t4", 5, 1, "never", 0),
        ("sales", "a100", 1, 1, "never", 0),
        ("research", "any", 2, 9, "partly", 3),  # two models share one `any` row
    ],
)
def test_fit_agrees_with_the_filter_and_takes_no_hold(cast, team_name, model, gpus, pods, verdict, starting):
    revision = Ledger.objects.get().revision
    fit = fit_count(cast.viewer("admin"), team_name, model, gpus * GPU, pods)
    assert (fit.verdict, fit.starting, Ledger.objects.get().revision) == (verdict, starting, revision)
    nodes = None if model == "any" else [f"{model}-1"]
    assert sum(bool(cast.world.filter(cast.world.pod(team_name, gpus), nodes).passed) for _ in range(pods)) == starting


POD = manifests.pod("train", "sales", 1)
SERVICE = "kind: Service\nspec: {ports: []}\n---\n"


@pytest.mark.parametrize(
    ("text", "pods"),
    [
        (yaml.safe_dump(POD), 1),
        (json.dumps(manifests.job(POD, 2)), 2),
        ("\ufeff" + SERVICE + yaml.safe_dump(manifests.deployment(POD, 7)).replace("\n", "\r\n"), 7),
        (yaml.safe_dump({"kind": "List", "items": [manifests.deployment(POD, 3)]}), 3),
        (yaml.safe_dump({"kind": "CronJob", "spec": {"jobTemplate": manifests.job(POD, 4)}}), 4),
    ],
)
def test_manifests_as_people_paste_them(cast, text, pods):
    fit = fit_manifest(cast.viewer("outsider"), text, "sales")
    assert (fit.pods, fit.starting) == (pods, min(pods, 3))


def test_a_manifest_needs_its_tolerations(cast):
    cast.world.taint("t4-1", {"key": "kept", "effect": "NoSchedule"})
    tolerant = manifests.pod("train", "sales", 1, tolerations=[{"key": "kept", "operator": "Exists"}])
    assert [fit_manifest(cast.viewer("admin"), json.dumps(pod)).starting for pod in (POD, tolerant)] == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod\n\tspec: {}", "line 2"),
        (SERVICE, "makes no pods"),
        ("kind: Job\nspec: {parallelism: many}", "$.spec.parallelism"),
        ("kind: Pod\nspec: {containers: [{resources: {limits: {nvidia.com/gpu: lots}}}]}", "not a number"),
        (yaml.safe_dump(manifests.pod("web", "sales", 0)), "asks for no GPUs"),
        ("a" * 200_001, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_manifest_is_explained(cast, text, cause):
    reply = cast.browser("outsider").post("/fit/", {"manifest": text, "team": "sales"})
    assert cause in reply.context["manifest"].errors["manifest"][0]
