"""What an approver is told is what approving then does."""

import re
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from quotas.grants import services as requests
from quotas.grants.assessment import assess
from quotas.grants.models import Grant
from quotas.ledger.state import rehearsal
from quotas.notifications.models import Notification
from quotas.planner.amounts import GPU
from tests.cast import People
from tests.grants.test_rights import ask, grant
from tests.lending import playing
from tests.lending.stage import Stage
from tests.pages.tabs import Tab
from tests.world import team


def test_a_request_is_a_leads_to_decide_only_if_they_can_approve_it(cast):
    api = cast.api("lead")
    leads = {"members": [{"user": "lead", "role": "lead"}]}
    cast.world.apply(
        teams=[team("group") | leads, team("loose", "group", a100=1), team("eyes", "vision", a100=1)],
    )
    lead = cast.viewer("lead")
    grant(cast, "research", 4, 2, 3)
    cases = [("vision", 7, 0, 1), ("vision", 7, 2, 3), ("vision", 7, 2, 4), ("loose", 1, 0, 1), ("eyes", 3, 0, 1)]
    said, done = [], []
    for asked in [cast.request, *(ask(cast, *case) for case in cases)]:
        shown = api.get(f"/api/v1/requests/{asked.id}/").json()
        said.append(shown["may_approve"])
        parents = [name for name in shown["parents_to_raise"] if name != "research"]
        with rehearsal():
            try:
                done.append(bool(requests.approve(lead, asked.id, raise_parents=parents)))
            except PermissionDenied as error:
                done.append(False)
                cause = shown["needs_administrator"], str(error)
                assert cause[0] in cause[1]
    assert said == done == [True, False, True, False, False, True]
    tab = Tab(cast.browser("lead"), "/requests/")
    assert (tab.text.count("yours to decide"), tab.text.count("needs an administrator")) == (3, 3)
    assert api.get("/api/v1/requests/?show=to_decide").json()["count"] == 3
    assert "3 requests wait for your decision" in Tab(cast.browser("lead"), "/").text


@pytest.mark.parametrize("own_limit", [6, None])
def test_a_member_gets_a_full_parent_raised(cast, own_limit):
    """Both have 4 free for a pod of 6, so the 2 that are asked for would fit the parent, and the pod would not."""
    world = cast.world
    world.end(cast.waiting)
    world.add_nodes("a100-2")
    world.apply(teams=[team("research", any=6), team("vision", "research", ["vision-ns"], a100=own_limit)])
    pod = world.refused("vision-ns", 6)
    form = Tab(cast.browser("member"), "/requests/new/?team=research&model=a100&gpus=2")
    assert "Ask for vision, and the approver can raise research" in form.text
    address = form.press("Send the request", {"reason": "A deadline"}).address
    assert "only if research is raised too" in form.text
    lead = Tab(cast.browser("lead"), address)
    assert "You cannot raise research" in lead.text
    assert "not one of the available choices" in lead.press("Approve", {"raise_parents": "research"}).text
    number = int(address.split("/")[2])
    with pytest.raises(PermissionDenied, match="a lead above research"):
        requests.approve(cast.viewer("lead"), number, raise_parents=["research"])
    with pytest.raises(ValidationError, match="not a team above vision"):
        requests.approve(cast.viewer("admin"), number, raise_parents=["sales"])
    with rehearsal():
        requests.approve(cast.viewer("admin"), number)
        assert world.filter(pod).refusal.team == "research"
    Tab(cast.browser("admin"), address).press("Approve")
    assert world.filter(pod).passed
    assert sorted(Grant.objects.values_list("team", flat=True)) == ["research", "vision"]
    told = dict(Notification.objects.filter(kind="decision").values_list("team", "body"))
    assert told["vision"].startswith("member asked for it.")
    assert told["research"].startswith(f"It goes with request {number} of vision.")


def test_the_gpus_of_a_node_that_is_not_ready_are_not_free_for_a_grant(cast):
    cast.world.add_nodes("a100-2", ready=False)
    assert assess(cast.request).findings[-1].text == "The cluster has 16, with 6 free now."


def test_a_parent_with_room_is_not_raised(cast):
    assert assess(cast.request).parents_to_raise == []
    Tab(cast.browser("admin"), f"/requests/{cast.request.id}/").press("Approve")
    assert Grant.objects.get().team == "vision"


def test_an_approver_sees_who_else_wants_those_gpus_on_those_days(cast):
    requests.withdraw(cast.viewer("member"), cast.request.id)
    grant(cast, "sales", 3, 0, 2), grant(cast, "sales", 4, 2, 3)  # one after the other
    grant(cast, "sales", 50, 3, 4), cast.world.grant("sales", "t4", 50)  # on other days, and of another model
    requests.approve(cast.viewer("admin"), (own := ask(cast, "vision", 1, 0, 3)).id, raise_parents=["research"])
    ask(cast, "sales", 5, 1, 2)
    number = ask(cast, "vision", 2, 1, 3, "member").id

    def overlap(login):
        return cast.api(login).get(f"/api/v1/requests/{number}/").json()["overlap"]

    everything, leads = overlap("admin"), overlap("lead")
    totals = {"with_grants": 4 + 1 + 2, "with_requests": 3 + 5 + 1 + 2, "capacity": 8}
    assert totals.items() <= everything.items()
    assert totals.items() <= leads.items()
    assert [(it["team"], it["gpus"]) for it in everything["listed"] if not it["granted"]] == [("sales", 5)]
    assert ([it["request_id"] for it in leads["listed"]], leads["unlisted"]) == ([own.id, own.id + 1], 3)
    assert overlap("member") is None
    page = Tab(cast.browser("lead"), f"/requests/{number}/").text
    assert "up to 7 granted at once" in page
    assert "sales" not in page


def test_a_grant_that_leads_to_an_eviction_is_confirmed_first(world):
    """Red's guaranteed pod waits only for the limit, which a pod on another model fills."""
    nodes, people = {"a100-1": 8, "t4-1": 8}, People()
    red = playing.team("red", limit=8, parent="lab")
    red["quotas"] += [{"model": "a100", "guaranteed": 8}, {"model": "t4"}]
    lab = playing.team("lab", members=[{"user": "lead", "role": "lead"}])
    world.start(lab, red, playing.team("green"), nodes=nodes, settings=playing.ON)
    stage = Stage(world, nodes, gated=False)
    stage.run("red", 8, "t4-1")
    stage.run("green", 8, "a100-1", name="borrower")
    claim = stage.submit("red", 8)
    assert not stage.settle(1).settle(1).evicted
    terms = requests.Terms("a100", 8 * GPU, None, world.clock.now + timedelta(days=1))
    address = f"/requests/{requests.ask(people.viewer('admin'), 'red', terms, 'A deadline').id}/"

    assert "1 running pod is evicted: green/borrower" in Tab(people.browser("admin"), address).press("Approve").text
    page = Tab(people.browser("lead"), address).press("Approve", {"allow_evictions": "for other pods"})
    assert ("1 running pod of other teams is evicted" in page.text, "borrower" in page.reply.text) == (True, False)
    assert not Grant.objects.exists()
    page.press("Approve", {"allow_evictions": re.search(r'name="allow_evictions" value="(\w+)"', page.reply.text)[1]})
    assert [pod.name for pod in stage.settle().settle(1).settle(1).evicted] == ["borrower"]
    assert stage.node_of(claim) == ["a100-1"]
