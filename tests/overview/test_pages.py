import pytest

from quotas.ledger.models.inventory import Node
from quotas.ledger.models.sync import SyncTarget
from quotas.ledger.state import current_policy
from quotas.overview import attention, chart
from quotas.overview import queries as overview
from quotas.overview.first_run import checklist
from quotas.planner.amounts import GPU
from tests.cast import People
from tests.pages.forms import Form
from tests.world import PRODUCT, team


def names(cast, address, login="admin"):
    items = cast.browser(login).get(address).context["page"].items
    return [getattr(item, "owner_name", None) or getattr(item, "team", item).name for item in items]


def test_capacity_use_and_waiting_by_model(cast):
    figures = {use.model: (use.capacity / GPU, use.running / GPU, use.waiting / GPU) for use in overview.use_by_model()}
    assert figures == {"any": (16, 3, 1), "a100": (8, 2, 1), "t4": (8, 1, 0)}


def test_history_is_the_mean_of_each_step(cast):
    world = cast.world
    world.clock.advance(7200 + 15)  # steps of the last hour are 30 s long
    brief = world.running("sales", 2, "t4-1")
    world.clock.advance(75)
    world.end(brief)
    world.end(cast.running)
    world.remove_node("a100-1")
    world.clock.advance(3600 - 90)
    found = chart.history(cast.viewer("admin"), "1h")
    assert found.used["t4"] == pytest.approx([2, 3, 3, *[1] * 117], abs=0.01)
    assert found.used["a100"] == pytest.approx([2, 2, 2, *[0] * 117], abs=0.01)
    assert found.capacity == pytest.approx([16, 16, 16, *[8] * 117], abs=0.01)
    assert chart.history(cast.viewer("member"), "1h", "vision").used.keys() == {"a100"}


def test_what_needs_attention_and_who_is_told(cast):
    world = cast.world
    world.see(world.pod("vision-ns", 1), node="a100-1")
    world.running("stray", 1, "t4-1")
    world.apply(teams=[{"name": "sales", "quotas": [{"model": "t4", "guaranteed": 9}]}])
    SyncTarget.objects.create(kind="ConfigMap", namespace="sales", name="gpu-quota", error="forbidden")

    def told(login):
        return {notice.kind: notice.text for notice in attention.notices(cast.viewer(login))}

    assert told("admin").keys() == {"watcher", "sync", "bypass", "unowned", "over_limit", "guarantees", "requests"}
    assert told("admin")["guarantees"] == "Guarantees add up to 9 t4, and the cluster has 8."
    assert told("admin")["sync"] == "ConfigMap sales/gpu-quota: forbidden"
    assert told("lead").keys() == {"watcher", "bypass", "over_limit", "requests"}
    assert told("outsider").keys() == {"watcher"}


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/teams/", ["research", "vision", "sales"]),
        ("/teams/?sort=used", ["sales", "research", "vision"]),
        ("/teams/?q=VIS", ["vision"]),
        ("/teams/?page_size=2&page=9", ["sales"]),
        ("/workloads/", ["secret-queue", "forecast", "secret-job"]),
        ("/workloads/?team=research&sort=-gpus", ["secret-job", "secret-queue"]),
        ("/workloads/?q=secret-person&state=running", ["secret-job"]),
        ("/workloads/?q=%25", []),
        ("/nodes/?sort=-free", ["t4-1", "a100-1"]),
        ("/nodes/?pool=big", ["a100-1"]),
        ("/nodes/?model=t4&team=sales&show=free", ["t4-1"]),
    ],
)
def test_filters_sorting_and_paging_are_in_the_address(cast, address, expected):
    assert names(cast, address) == expected


@pytest.mark.parametrize(
    "address", ["/teams/?sort=x", "/nodes/?page=0", "/audit/?since=soon", "/workloads/?q=%00", "/?span=1y"]
)
def test_a_bad_parameter_is_named(cast, address):
    reply = cast.browser("admin").get(address)
    assert reply.status_code == 400
    assert reply.context["lines"][0].startswith(address.partition("?")[2].partition("=")[0] + ": ")


@pytest.mark.parametrize(
    "address", ["/workloads/pods/a/%00/", f"/requests/{10**30}/", "/policy/edit/pools/%00/", "/nowhere/"]
)
def test_an_impossible_name_is_not_found(cast, address):
    assert cast.browser("admin").get(address).status_code == 404


def test_taints_desired_against_applied_and_the_yaml_for_a_pool(cast):
    cast.world.apply(pools=[{"name": "big", "taints": [{"key": "big", "value": "yes", "effect": "NoSchedule"}]}])
    assert "Not applied yet:</span> big=yes:NoSchedule" in cast.browser("admin").get("/nodes/").text
    Node.objects.filter(name="a100-1").update(taints=[{"key": "big", "value": "yes", "effect": "NoSchedule"}])
    assert "applied on 1 of 1" in cast.browser("admin").get("/nodes/").text
    assert "tolerations:\n  - key: big" in cast.browser("member").get("/teams/vision/").text
    assert "tolerations" not in cast.browser("outsider").get("/teams/sales/").text


def test_first_run_proposes_teams_from_use_and_lists_what_would_be_refused(world):
    admin = People()
    assert not checklist(admin.viewer("admin")).listed
    world.add_nodes("gpu-1", labels={PRODUCT: "NVIDIA-A100-SXM4-80GB"})
    world.list_pods(world.pod("speech", 3, node="gpu-1"))
    steps = checklist(admin.viewer("admin"))
    assert (steps.listed, steps.scheduler_called_at, steps.all_owned) == (True, None, False)
    form = Form(admin.browser("admin"), "/policy/document/")
    form.send({"document": steps.proposal})
    form.save()
    assert [model.name for model in current_policy().models] == ["a100"]
    assert current_policy().teams[0].as_document() | {"parent": None} == team("speech", any=3)
    world.running("speech", 1, "gpu-1", name="one-more")
    steps = checklist(admin.viewer("admin"))
    assert (steps.scheduler_called_at, steps.all_owned, steps.observing, steps.proposal) == (
        world.clock.now,
        True,
        True,
        "",
    )
    listed = admin.browser("admin").get("/workloads/pods/?flag=would_refuse&state=all")
    assert [view.pod.name for view in listed.context["page"].items] == ["one-more"]
    assert "any-model quota of 3 has no room for 1 more" in listed.text


def test_a_members_chart_says_that_it_is_not_the_whole_cluster(cast):
    pages = (("member", "/"), ("member", "/teams/vision/"), ("admin", "/"))
    assert ["by your teams" in cast.browser(login).get(path).text for login, path in pages] == [True, False, False]


def test_before_the_cluster_is_read_the_pages_claim_nothing_about_it(db):
    admin = People().browser("admin")
    setup = admin.get("/setup/").text
    assert "No node advertises" not in setup
    assert "No GPU pods run" not in setup
    assert "Set up the portal" in admin.get("/fit/").text
