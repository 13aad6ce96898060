"""Reasons in the audit log, and undoing what it records."""

from quotas.audit.models import AuditEntry
from quotas.ledger.state import current_policy
from tests.api.calls import HEADER, Api, places
from tests.pages.tabs import Tab
from tests.world import team

EVERY_KIND = """
settings: {noticeSeconds: 9}
guard: {resources: [amd.com/*]}
teams: [{name: vision, costCenter: c, members: []}, {name: audio, parent: research}]
pools: [{name: big, teams: null}]
"""


def revert(client, entry=None, options="", status=200):
    return client.post(f"audit/{(entry or last()).id}/revert/?{options}", status=status)


def last():
    return AuditEntry.objects.latest("id")


def test_a_change_goes_back_whole_and_so_does_its_revert(cast):
    admin, before = Api(cast.api("admin")), current_policy()
    admin.post("policy/apply/?reason=The+new%0Aterm", HEADER + EVERY_KIND)
    entry, after = last(), current_policy()
    assert admin.column("audit/?page_size=5", "reason") == ["The new term"] * 5
    assert len(revert(admin, options="dry_run=true")["changes"]) == 5
    assert len(revert(admin, options="dry_run=true&only=true")["changes"]) == 1
    assert current_policy() == after
    revert(admin, entry, "reason=Too+soon")
    assert current_policy() == before
    assert last().reason == "Reverts the change by admin (token test) of 2030-01-01 00:00. Too soon"
    assert "comes back without the tokens" in revert(admin)["warnings"][0]
    assert current_policy() == after

    admin.patch("teams/audio/", {"costCenter": "d"})
    refusal = "The team audio has been changed since, last by admin (token test) on 2030-01-01 00:00"
    assert refusal in revert(admin, entry, status=409)["message"]
    assert refusal in Tab(cast.browser("admin"), f"/audit/{entry.id}/revert/").text
    assert (
        "Only a change to an object" in revert(admin, AuditEntry.objects.get(section="requests"), status=409)["message"]
    )
    for reason in ("x" * 501, "%1B"):
        assert places(admin.patch(f"teams/audio/?reason={reason}", {"costCenter": "e"}, 400)) == ["reason"]
    admin.post(f"audit/{10**30}/revert/", status=404)


def test_a_section_that_was_emptied_and_set_again_has_been_changed(cast):
    for resources in (["amd.com/*"], []):
        cast.world.apply(guard={"resources": resources})
    emptied = last()
    cast.world.apply(guard={"resources": ["intel.com/*"]})
    assert "The guard has been changed since" in revert(Api(cast.api("admin")), emptied, status=409)["message"]


def test_a_revert_has_the_rights_and_the_rules_of_an_edit(cast):
    admin, lead, browser = Api(cast.api("admin")), Api(cast.api("lead")), cast.browser("lead")
    cast.world.apply(teams=[{"name": "vision", "costCenter": "c"}])
    revert(lead, status=403)
    assert "/revert/" not in browser.get("/audit/").text

    cast.world.apply(teams=[team("vision", "research", ["vision-ns"], a100=3), team("sales", t4=3)])
    own = AuditEntry.objects.filter(name="vision").latest("id")
    assert f"/audit/{own.id}/revert/" in browser.get("/audit/").text
    revert(lead, AuditEntry.objects.filter(name="sales").latest("id"), status=404)
    page = Tab(browser, f"/audit/{own.id}/revert/")
    assert "Revert only this object" in page.text
    assert "sales" not in page.text
    revert(lead, own, "only=true")

    cast.world.apply(teams=[team("research", any=1)])
    undone = AuditEntry.objects.filter(name="vision").latest("id")
    assert "3 is above the 1 that research may use" in revert(lead, undone, status=400)["message"]
    admin.post("policy/apply/?managed_by=git", HEADER + "teams: [{name: vision, quotas: [{model: a100, limit: 2}]}]")
    assert "is managed by git" in revert(admin, undone, status=400)["message"]


def test_a_lead_who_reverts_their_own_appointment_lands_on_a_page_that_they_may_see(cast):
    cast.world.apply(teams=[{"name": "vision", "members": [{"user": "member", "role": "lead"}]}])
    page = Tab(cast.browser("member"), f"/audit/{last().id}/revert/")
    assert "You will no longer lead vision" in page.text
    assert (page.press("Save").reply.status_code, page.address) == (200, "/teams/")
