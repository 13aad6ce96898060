"""A form saves what it shows, and says what its editor would regret."""

import pytest

from quotas.ledger.models.workloads import Workload
from quotas.ledger.state import current_policy, current_snapshot
from tests.api.calls import Api
from tests.cast import People
from tests.pages.forms import Form, values_of
from tests.pages.tabs import Tab
from tests.policy.documents import apply


def rows(*members):
    users, roles = zip(*members, strict=True)
    return {"members.user": users, "members.group": [""] * len(users), "members.role": roles}


def test_a_new_team_gets_the_row_that_its_form_shows(cast):
    for login, address, name, model in (
        ("admin", "/policy/new/teams/", "ads", "any"),
        ("lead", "/teams/research/new-child/", "eyes", "any"),
        ("lead", "/teams/vision/new-child/", "ears", "a100"),  # a lead may not give it a row for any
    ):
        form = Form(cast.browser(login), address)
        assert values_of(form.reply.text)["quotas.model"] == [model]
        form.send({"name": name})
        form.save()
        assert current_snapshot().policy_index.limits[name] == {model: None}


def test_a_pool_for_no_team_reads_so_and_can_be_opened(cast):
    for typed, stored, shown in (("(none)", (), "<ins>[]</ins>"), ("", None, "<del>[]</del>")):
        form = Form(cast.browser("admin"), "/policy/edit/pools/big/")
        assert shown in form.send({"teams": typed}).text
        form.save()
        assert current_policy().pools[0].teams == stored
        assert values_of(Form(cast.browser("admin"), form.address).reply.text)["teams"] in ([typed], [...])
        assert ("No team" in Tab(cast.browser("admin"), "/nodes/").text.partition("Open to")[2]) == bool(typed)


def test_the_form_refuses_members_that_a_document_is_only_warned_of(cast):
    bad = [("John Smith", "member"), ("mark", "member"), ("MARK", "lead")]
    form = Form(cast.browser("lead"), "/policy/edit/teams/vision/")
    form.send(rows(*bad))
    assert "item 1: 'John Smith' cannot be a login" in form.errors["members"]
    assert "item 3: 'MARK' is listed twice" in form.errors["members"]
    warnings = apply("teams: [{name: vision, members: [{user: John Smith}, {user: mark}, {user: MARK}]}]").warnings
    assert [text.partition(":")[0] for text in warnings] == ["teams[vision].members[0]", "teams[vision].members[2]"]
    form = Form(cast.browser("lead"), "/policy/edit/teams/vision/")
    assert "no account yet for memberr." in form.send(rows(*bad, ("Member", "member"), ("memberr", "member"))).text
    form.save()
    assert "Member Member memberr no account" in Tab(cast.browser("lead"), "/teams/vision/").text
    assert "no account" not in Tab(cast.browser("member"), "/teams/vision/").text


def test_a_lead_is_warned_of_such_members_through_the_api(cast):
    members = [{"user": user} for user in ("John Smith", "mark", "MARK")]
    impossible, repeated, unknown = Api(cast.api("lead")).patch("teams/vision/", {"members": members})["warnings"]
    assert "'John Smith' cannot be a login" in impossible
    assert "'MARK' is listed twice" in repeated
    assert "no account yet for mark." in unknown


def test_the_last_lead_is_warned_before_leaving(cast):
    def preview(login, name, *members):
        form = Form(cast.browser(login), f"/policy/edit/teams/{name}/")
        text = form.send(rows(*members)).text
        return form, [f"You will no longer lead {name}" in text, f"{name} will have no lead" in text]

    assert preview("outsider", "sales", ("outsider", "lead"), ("member", "member"))[1] == [False, False]
    assert preview("outsider", "sales", ("member", "lead"))[1] == [True, False]
    assert preview("admin", "sales", ("member", "member"))[1] == [False, True]
    form, warned = preview("outsider", "sales", ("member", "member"))
    assert warned == [True, True]
    assert form.browser.get(form.save().url).status_code == 200


def test_setup_prints_the_extenders_address_without_its_password(cast, settings):
    settings.EXTENDER_URL = "http://scheduler:hunter2@gpuquota.invalid:4000/scheduler"
    Workload.objects.all().delete()
    assert "--url http://gpuquota.invalid:4000/scheduler" in Tab(cast.browser("auditor"), "/setup/").text


@pytest.mark.parametrize("ticked", [True, False])
def test_a_first_team_starts_in_observe_mode_unless_that_is_unticked(world, ticked):
    world.start()
    browser = People().browser("admin")
    form = Form(browser, "/policy/new/teams/")
    form.send({"name": "ads", "namespaces": "ads", "quotas.limit": "1"} | ({} if ticked else {"observe": ""}))
    form.save()
    assert bool(world.filter(world.pod("ads", 2)).passed) == ticked
    assert "observe" not in values_of(browser.get(form.address).text)
