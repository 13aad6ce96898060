"""A message goes out just when pods start or cease to be held back, to those whose pods they are."""

import pytest

from quotas.budgets import services as budgets
from quotas.notifications.models import Destination
from tests.api.calls import Api
from tests.pages.tabs import Tab
from tests.world import team

HOUR = 3600
MONTHLY = "of its monthly budget of 100 GPU-hours"


@pytest.fixture
def news(cast, mailbox, work):
    """Each person's subject since the last call. Vision, beneath research, spends 2 GPU-hours an hour."""
    work()
    mailbox.take()

    def news(after=0):
        cast.world.clock.advance(after)
        budgets.tend()
        work()
        return {login: mail["Subject"] for login, mail in mailbox.take().items()}

    return news


def set_budget(cast, hours=100, action="block", name="research"):
    cast.world.apply(teams=[{"name": name, "budgets": [{"gpuHours": hours, "action": action}]}])


def is_held_back(world, namespace):
    pod = world.pod(namespace)
    refusal = world.filter(pod).refusal
    world.end(pod)
    return bool(refusal) and refusal.code == "budget"


def test_every_start_and_end_of_a_block_is_told_once(cast, news):
    world, all_three = cast.world, ("admin", "lead", "member")
    blocked = dict.fromkeys(all_three, f"New GPU pods of research are blocked: it has spent 203% {MONTHLY}")
    freed = dict.fromkeys(all_three, "New GPU pods of research are no longer blocked")

    def change(name="research", **keys):
        world.apply(teams=[{"name": name, **keys}])

    def check(wanted, held_back, after=0):
        assert (news(after), is_held_back(world, "vision-ns")) == (wanted, held_back)
        assert not news()

    set_budget(cast, action="warn")
    check(dict.fromkeys(("admin", "lead"), f"research has spent 203% {MONTHLY}"), False, after=101.5 * HOUR)
    for lift in (lambda: set_budget(cast, action="warn"), lambda: set_budget(cast, 999), lambda: change(budgets=[])):
        set_budget(cast, "100.0")
        check(blocked, True)
        lift()
        check(freed, False)
    set_budget(cast)
    check(blocked, True)
    world.apply(settings={"mode": "observe"})
    check(freed, False)
    world.apply(settings={"mode": "enforce"})
    check(blocked, True)

    for away, back in (({"budgetExempt": True}, {"budgetExempt": False}), ({"mode": "observe"}, {"mode": None})):
        change("vision", **away)
        check(dict.fromkeys(("admin", "member"), "New GPU pods of vision are no longer blocked"), False)
        change("vision", **back)
        subject = f"New GPU pods of vision are blocked: research has spent 203% {MONTHLY}"
        check(dict.fromkeys(("admin", "member"), subject), True)

    change(budgets=[{"gpuHours": 200, "action": "block"}])
    subject = "New GPU pods of research are still blocked: it has spent 101% of its monthly budget of 200 GPU-hours"
    check(dict.fromkeys(all_three, subject), True)
    check(freed, False, after=(31 * 24 - 101.5) * HOUR)


def test_a_restored_amount_warns_again(cast, news):
    set_budget(cast, action="warn", name="vision")
    warned = dict.fromkeys(("admin", "member"), f"vision has spent 90% {MONTHLY}")
    assert news(after=45 * HOUR) == warned
    for hours, wanted in ((500, {}), (100, warned)):
        set_budget(cast, hours, "warn", "vision")
        assert news() == wanted


def test_a_child_hears_of_its_parents_block_and_sees_it(cast, news, hook):
    exempt = team("serving", "research", a100=1) | {"budgetExempt": True, "members": [{"user": "outsider"}]}
    cast.world.apply(teams=[exempt, team("sibling", "research", a100=1)])
    for name in ("research", "vision", "serving", "sales"):
        address = f"json://{hook.host}/{name}"
        Destination.objects.create(name=name, address=address, team_id=name, created_at=cast.world.clock.now)
    set_budget(cast)
    set_budget(cast, 9999, name="vision")
    assert news(after=50 * HOUR).keys() == {"admin", "lead", "member"}
    assert sorted(path for path, _ in hook.calls) == ["/research", "/vision"]
    text = hook.calls[0][1]["message"]
    assert ("2 teams beneath research" in text, "sibling" in text) == (True, False)

    reason = "research's monthly budget of 100 GPU-hours is spent until 2030-02-01"
    page = Tab(cast.browser("member"), "/budgets/").text
    assert (f"vision are blocked: {reason}" in page, "within budget" in page, "sibling" in page) == (True, False, False)
    assert f"vision are blocked: {reason}" in Tab(cast.browser("member"), "/").text
    assert Api(cast.api("member")).get("budgets/")["blocked"] == {"vision": reason}
    assert Api(cast.api("outsider")).get("budgets/")["blocked"] == {}

    cast.world.apply(teams=[{"name": "sales", "parent": "research"}])
    assert news()["outsider"].startswith("New GPU pods of sales are blocked: research has spent 100%")


def test_a_new_team_of_a_blocked_childs_name_is_not_told_of_that_block(cast, news):
    cast.world.apply(teams=[team("child", "research", a100=1)])
    set_budget(cast, 0)
    assert cast.api("admin").delete("/api/v1/teams/child/", headers={"If-Match": "*"}).status_code < 300
    cast.world.apply(teams=[team("child", a100=1) | {"members": [{"user": "outsider"}]}])
    subject = "New GPU pods of research are blocked: it has spent all of its monthly budget of 0 GPU-hours"
    assert news() == dict.fromkeys(("admin", "lead", "member"), subject)
