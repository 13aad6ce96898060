from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied

from quotas.accounts import tokens
from quotas.audit.models import AuditEntry
from quotas.grants import services as requests
from quotas.grants.assessment import assess
from quotas.grants.models import QuotaRequest
from quotas.ledger.state import current_snapshot
from quotas.planner.amounts import GPU
from tests.pages.forms import Form
from tests.world import team

DAY = 86400


def limit(cast, model="a100"):
    cast.world.tend()
    return current_snapshot().policy_index.limits["vision"][model] / GPU


def decision(cast, login="lead"):
    return Form(cast.browser(login), f"/requests/{cast.request.id}/")


def phases(cast):
    page = cast.browser("member").get("/requests/").context["page"]
    for view in page.items:
        assert view in cast.browser("member").get(f"/requests/?phase={view.phase}").context["page"].items
    return [view.phase for view in page.items]


def test_a_grant_starts_and_ends_by_its_dates_and_apply_leaves_it(cast):
    decision(cast).send({"action": "approve", "gpus": "1", "since": "2030-01-01T12:00", "note": "One is enough"})
    assert (limit(cast), phases(cast), cast.world.wake()) == (2, ["scheduled"], [])
    cast.world.clock.advance(DAY / 2)
    assert (limit(cast), phases(cast), cast.world.wake()) == (3, ["active"], [cast.waiting.uid])
    cast.world.apply(prune=True, teams=[team("research", any=8), team("vision", "research", ["vision-ns"], a100=4)])
    assert limit(cast) == 5
    cast.world.clock.advance(DAY / 2)
    assert (limit(cast), phases(cast)) == (4, ["ended"])
    actions = AuditEntry.objects.filter(section="requests").order_by("id").values_list("actor", "action")
    assert list(actions) == [("member", "ask"), ("lead", "approve"), ("portal", "start grant"), ("portal", "end grant")]


def test_no_pod_is_admitted_on_a_lapsed_grant_even_with_the_watcher_down(cast):
    requests.approve(cast.viewer("lead"), cast.request.id)
    cast.world.clock.advance(DAY)
    cast.world.refused("vision-ns", 1)


def test_declined_withdrawn_expired_and_ended_early(cast):
    terms = requests.Terms("a100", GPU, None, cast.world.clock.now + timedelta(hours=1))
    withdrawn, _, cut_short = (requests.ask(cast.viewer("member"), "vision", terms, "why") for _ in range(3))
    decision(cast).send({"action": "decline", "note": "Not this week"})
    requests.withdraw(cast.viewer("member"), withdrawn.id)
    requests.approve(cast.viewer("lead"), cut_short.id)
    assert limit(cast) == 3
    requests.withdraw(cast.viewer("member"), cut_short.id)
    assert limit(cast) == 2
    cast.world.clock.advance(3600)
    assert phases(cast) == ["ended", "expired", "withdrawn", "declined"]
    assert "Not this week" in decision(cast, "member").reply.text


def test_the_second_of_two_deciders_is_told(cast):
    first, second = decision(cast), decision(cast, "admin")
    first.send({"action": "decline"})
    assert "no longer open" in second.send({"action": "approve"}).text
    assert limit(cast) == 2


def test_only_an_admin_approves_their_own_even_through_a_team_token(cast):
    terms = requests.Terms("a100", GPU, None, cast.world.clock.now + timedelta(hours=1))
    _, secret = tokens.create(cast.viewer("lead"), "ci", team="vision")
    for asker in (cast.viewer("lead"), tokens.authenticate(secret)[1]):
        with pytest.raises(PermissionDenied, match="not the requester"):
            requests.approve(cast.viewer("lead"), requests.ask(asker, "vision", terms, "mine").id)
    requests.approve(cast.viewer("admin"), requests.ask(cast.viewer("admin"), "vision", terms, "mine").id)
    assert limit(cast) == 3


def test_a_lead_sees_whether_it_fits_and_cannot_grant_past_the_parent(cast):
    form = decision(cast)
    assert all(finding.fits for finding in form.reply.context["findings"])
    assert "uses 2 of it now, so that would cap it" in form.send({"action": "check", "gpus": "7"}).text
    form.send({"action": "approve"})
    assert "9 is above the 8" in form.errors["__all__"]
    decision(cast, "admin").send({"action": "approve", "gpus": "7"})
    assert limit(cast) == 9


def test_a_full_parent_or_cluster_does_not_fit_now_but_may_later(cast):
    def misfits(**terms):
        findings = decision(cast).send({"action": "check", **terms}).context["findings"]
        return [finding.text for finding in findings if not finding.fits]

    cast.world.add_namespace("research")
    cast.world.running("research", 5)
    assert misfits() == [
        "research has a limit of 8 and uses 7 of it now, so other pods must end first.",
        "The cluster has 8, with 1 free now, so other pods must end first.",
    ]
    assert misfits(gpus="1") == misfits(since="2030-01-01T12:00") == []


def test_a_model_that_is_kept_for_other_teams_does_not_fit(cast):
    terms = requests.Terms("a100", GPU, None, cast.world.clock.now + timedelta(hours=1))
    last = assess(requests.ask(cast.viewer("outsider"), "sales", terms, "why")).findings[-1]
    assert (last.fits, "open only to other teams" in last.text) == (False, True)


def test_overlapping_grants_count_together(cast):
    terms = requests.Terms("a100", 5 * GPU, None, cast.world.clock.now + timedelta(hours=1))
    requests.approve(cast.viewer("lead"), requests.ask(cast.viewer("member"), "vision", terms, "first").id)
    with pytest.raises(PermissionDenied, match="9 is above the 8"):
        requests.approve(cast.viewer("lead"), cast.request.id)


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"until": "2029-01-01T00:00"}, "until", "in the future"),
        ({"until": "2035-01-01T00:00"}, "until", "at most 366 days"),
        ({"since": "9999-12-31T23:59"}, "since", "at most 366 days ahead"),
        ({"gpus": "0"}, "gpus", "greater than"),
        ({"gpus": "NaN"}, "gpus", "Enter a number"),
        ({"model": "any"}, "model", "Name one model"),
        ({"reason": "  "}, "reason", "required"),
    ],
)
def test_a_bad_request_is_named_and_not_stored(cast, changes, field, cause):
    form = Form(cast.browser("member"), "/requests/new/")
    form.send({"reason": "A deadline"} | changes)
    assert cause in form.errors[field]
    assert QuotaRequest.objects.count() == 1


def test_a_reason_stays_text(cast):
    Form(cast.browser("member"), "/requests/new/").send({"reason": "<script>alert(1)</script>"})
    for address in ("/requests/", f"/requests/{QuotaRequest.objects.latest('id').id}/", "/audit/"):
        text = cast.browser("admin").get(address).text
        assert "&lt;script&gt;alert(1)" in text
        assert "<script>alert" not in text
