"""A team's token is not its maker, and a lead's grant lasts no longer than what it came out of."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied

from quotas.accounts import tokens
from quotas.audit.models import AuditEntry
from quotas.grants import services as requests
from quotas.grants.assessment import assess
from quotas.grants.models import Grant, QuotaRequest
from quotas.ledger.state import current_snapshot
from quotas.notifications.models import Notification
from quotas.planner.amounts import GPU
from tests.api.calls import Api
from tests.pages.tabs import Tab
from tests.world import team

DAY = 86400


def ask(cast, name, gpus, first_day, last_day, asker="admin"):
    since, until = (cast.world.clock.now + timedelta(days=days) for days in (first_day, last_day))
    viewer = cast.viewer(asker) if isinstance(asker, str) else asker
    return requests.ask(viewer, name, requests.Terms("a100", gpus * GPU, since, until), "why")


def grant(cast, name, gpus, first_day, last_day, decider="admin"):
    return requests.approve(cast.viewer(decider), ask(cast, name, gpus, first_day, last_day).id)


def limit(cast, name="vision"):
    cast.world.tend()
    return current_snapshot().policy_index.limits[name]["a100"] / GPU


def team_token(cast, maker="lead", name="ci"):
    return tokens.authenticate(tokens.create(cast.viewer(maker), name, team="vision")[1])[1]


def test_a_teams_token_withdraws_only_what_it_asked_for(cast):
    token, makers = team_token(cast), ask(cast, "vision", 1, 0, 1, "lead")
    requests.approve(cast.viewer("admin"), makers.id)
    for number in (makers.id, cast.request.id, ask(cast, "vision", 1, 0, 1, team_token(cast, name="other")).id):
        with pytest.raises(PermissionDenied):
            requests.withdraw(token, number)
    assert requests.withdraw(token, ask(cast, "vision", 1, 0, 1, token).id).decider == "token ci of team vision"


def test_a_teams_token_asks_in_its_own_name_and_its_maker_does_not_decide(cast):
    asked = ask(cast, "vision", 1, 0, 1, team_token(cast))
    shown = cast.api("lead").get(f"/api/v1/requests/{asked.id}/").json()
    assert (shown["requester"], shown["may_decide"]) == ("token ci of team vision", False)
    assert shown["token_maker"] == "lead"
    assert Notification.objects.latest("id").subject.startswith("token ci of team vision asks")
    assert "Asked by token ci of team vision" in Tab(cast.browser("member"), f"/requests/{asked.id}/").text


def test_an_administrator_is_told_of_what_their_teams_token_asks(cast):
    ask(cast, "vision", 1, 0, 1, team_token(cast, "admin"))
    assert Notification.objects.latest("id").requester == ""  # whom the message would leave out


@pytest.mark.parametrize(("days", "cause"), [((0, 5), "this: 12 is above"), ((1, 30), "from 2030-01-06 00:00 UTC, 12")])
def test_a_lead_grants_nothing_that_starts_before_or_outlasts_the_parents_grant(cast, days, cause):
    grant(cast, "research", 4, 1, 5)
    with pytest.raises(PermissionDenied, match=cause):
        grant(cast, "vision", 10, *days, "lead")
    assert "research has a limit of 8" in assess(QuotaRequest.objects.latest("id")).findings[1].text
    grant(cast, "vision", 10, 1, 5, "lead")


def test_grants_that_follow_each_other_are_not_added_up(cast):
    grant(cast, "research", 4, 0, 1), grant(cast, "research", 4, 1, 2)
    with pytest.raises(PermissionDenied, match="16 is above the 12"):
        grant(cast, "vision", 14, 0, 2, "lead")
    grant(cast, "vision", 5, 0, 1, "lead"), grant(cast, "vision", 5, 1, 2, "lead")
    assert assess(ask(cast, "vision", 5, 0, 2)).findings[0].text == "vision could then use up to 12."
    grant(cast, "vision", 5, 0, 2, "lead")
    assert limit(cast) == 12


@pytest.mark.parametrize("as_released", [False, True])
def test_a_childs_share_ends_with_the_parents_grant(cast, as_released):
    parents = grant(cast, "research", 4, 0, 5)
    grant(cast, "vision", 1, 0, 5, "lead")  # which fits the parent's lasting limit
    share = grant(cast, "vision", 9, 0, 5, "lead")
    grant(cast, "vision", 20, 0, 5)  # an administrator's, which rests on nothing
    if as_released:
        Grant.objects.update(within_parent=None)
    assert cast.api("admin").post(f"/api/v1/requests/{parents.id}/withdraw/").json()["phase"] == "ended"
    assert limit(cast) == 2 + 1 + 20
    entry = AuditEntry.objects.get(name=str(share.id), action="end early")
    assert (entry.team, f"request {parents.id}" in entry.after["cause"]) == ("vision", True)
    message = Notification.objects.filter(path=f"/requests/{share.id}/").latest("id")
    assert (message.kind, message.subject) == (
        "decision",
        "vision's grant of 9 more of a100 ends at 2030-01-01 00:00 UTC",
    )
    assert cast.api("member").get(f"/api/v1/requests/{share.id}/").json()["ended_by"] == "admin (token test)"


def test_shares_end_down_the_tree_when_the_grant_would_have_been_needed_as_the_page_said(cast):
    cast.world.apply(teams=[team("faces", "vision", a100=1)])
    grant(cast, "research", 4, 0, 2)
    second = grant(cast, "research", 4, 2, 4)
    (
        grant(cast, "vision", 10, 0, 4, "lead"),
        grant(cast, "faces", 9, 0, 4, "lead"),
        grant(cast, "faces", 1, 3, 4, "lead"),
    )
    tab = Tab(cast.browser("admin"), f"/requests/{second.id}/end/")
    for told in ("10 more of a100 for vision , at 2030-01-03", "9 more of a100 for faces , at 2030-01-03"):
        assert told in tab.text
    tab.press("End the grant")
    assert (limit(cast), limit(cast, "faces")) == (12, 10)
    cast.world.clock.advance(2 * DAY)
    assert (limit(cast), limit(cast, "faces")) == (2, 1)
    cast.world.clock.advance(DAY)
    assert limit(cast, "faces") == 2


def test_an_old_page_ends_no_share_that_it_did_not_list(cast):
    tab = Tab(cast.browser("admin"), f"/requests/{grant(cast, 'research', 4, 0, 5).id}/end/")
    lasting = limit(cast)
    grant(cast, "vision", 9, 0, 5, "lead")
    assert "for vision" in tab.press("End the grant").text
    assert ("Nothing was done" in tab.text, limit(cast)) == (True, lasting + 9)
    tab.press("End the grant")
    assert limit(cast) == lasting


@pytest.mark.parametrize(("parent", "left"), [(None, 0), ("small", 0), ("large", 9)])
def test_a_move_ends_the_shares_that_no_longer_fit(cast, parent, left):
    cast.world.apply(teams=[team("small", a100=8), team("large", a100=20)])
    lasting = limit(cast)
    grant(cast, "research", 4, 0, 5)
    grant(cast, "vision", 9, 0, 5, "lead")
    grant(cast, "vision", 1, 0, 5)
    cast.world.apply(teams=[{"name": "vision", "parent": parent}])
    assert limit(cast) == lasting + 1 + left


def test_a_lead_raises_no_limit_that_a_scheduled_grant_would_take_past_the_parents(cast):
    lasting = limit(cast)
    grant(cast, "vision", 7 - int(lasting), 1, 5, "lead")
    lead = Api(cast.api("lead"))
    for more, status in ((2, 400), (1, 200)):
        rows = {"quotas": [{"model": "a100", "limit": lasting + more}]}
        reply = lead.send("PATCH", "teams/vision/", rows, if_match="*")
        assert (reply.status_code, "with the grants from" in reply.text) == (status, status == 400)
