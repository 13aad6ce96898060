"""A deletion lists all that goes with it, and a later team of the same name gets none of it."""

from datetime import timedelta

import pytest
from click.testing import CliRunner

from portal import storage
from portal.commands.apply import command
from quotas.access.models import Token
from quotas.accounts import tokens
from quotas.audit.models import AuditEntry
from quotas.billing.models import PoolPrice
from quotas.budgets import services as budgets
from quotas.grants import services as requests
from quotas.grants.models import Grant, QuotaRequest
from quotas.idle.models import IdleSpell
from quotas.ledger.models.reclaim import Eviction, Reclaim
from quotas.ledger.models.workloads import Charge
from quotas.ledger.state import current_policy
from quotas.notifications import services as destinations
from quotas.notifications.models import Destination, Notification
from quotas.planner.amounts import GPU
from quotas.policy import document as policy_document
from quotas.policy.models import Membership, Price, Quota, Team
from tests.api.calls import Api
from tests.cast import HOOK
from tests.world import team


@pytest.fixture
def admin(cast):
    """Vision has one of everything, and so has sales, which must keep it."""
    boss, clock = cast.viewer("admin"), cast.world.clock
    for name, model in (("vision", "a100"), ("sales", "t4")):
        cast.world.apply(teams=[{"name": name, "budgets": [{"gpuHours": 1}]}])
        destinations.create(boss, f"{name}-chat", HOOK["address"], name)
        tokens.create(boss, f"{name}-ci", team=name)
        for since in (None, clock.now + timedelta(days=1)):
            terms = requests.Terms(model, GPU, since, clock.now + timedelta(days=2))
            requests.approve(boss, requests.ask(boss, name, terms, "why").id)
    cast.world.apply(pools=[{"name": "big", "prices": [{"model": "a100", "pricePerHour": 3}]}])
    clock.advance(60)
    return Api(cast.api("admin"))


def in_force(now):
    tables = {
        "member": Membership.objects,
        "quota": Quota.objects,
        "destination": Destination.objects,
        "token": Token.objects.filter(revoked_at=None),
        "request": QuotaRequest.objects.open_at(now),
    }
    rows = {(kind, number) for kind, table in tables.items() for number in table.values_list("id", flat=True)}
    rows |= {("grant", grant.request_id) for grant in Grant.objects.filter(until__gt=now)}
    rows |= {("budget", team.name) for team in Team.objects.all() if team.budgets}
    return rows | {("price", str(row)) for table in (Price, PoolPrice) for row in table.objects.filter(until=None)}


def without(section, name):
    document = policy_document.as_document(current_policy())
    return document | {section: [item for item in document[section] if item["name"] != name]}


@pytest.mark.parametrize("by_pruning", [False, True])
@pytest.mark.parametrize(("section", "name"), [("teams", "vision"), ("models", "a100"), ("pools", "big")])
def test_the_preview_lists_what_then_goes_and_all_of_it_is_audited(cast, admin, section, name, by_pruning):
    def delete(dry_run):
        if by_pruning:
            return admin.post(f"policy/apply/?prune=true&dry_run={dry_run}", without(section, name))
        return admin.call("DELETE", f"{section}/{name}/?dry_run={dry_run}", if_match="*")

    before, last_entry = in_force(cast.world.clock.now), AuditEntry.objects.latest("id").id
    preview = delete("true")
    assert in_force(cast.world.clock.now) == before
    done = delete("false")
    gone = before - in_force(cast.world.clock.now)
    entries = AuditEntry.objects.filter(id__gt=last_entry, door="api")
    assert entries.filter(section="destinations").count() == (section == "teams")
    assert done["dependents"] == preview["dependents"]
    with_rows = [item for item in done["dependents"] if item["kind"] in {kind for kind, _ in before}]
    assert sorted(item["kind"] for item in with_rows) == sorted(kind for kind, _ in gone) != []
    records = {(item["kind"], item["id"]) for item in with_rows if item["id"]}
    assert records <= gone
    assert entries.filter(after__cause="The team vision was deleted.").count() == len(records)
    assert entries.get(section=section, action="delete").before == done["changes"][0]["before"]


def test_the_page_and_the_command_list_it_too(cast, admin, monkeypatch):
    monkeypatch.setattr(storage, "prepare", lambda: None)  # the test's database is ready
    texts = [item["text"] for item in admin.call("DELETE", "teams/vision/?dry_run=true", if_match="*")["dependents"]]
    assert "token vision-ci is revoked" in texts
    page = cast.browser("admin").get("/policy/delete/teams/vision/").text.lower()
    document = policy_document.yaml_text.write(without("teams", "vision"))
    printed = CliRunner().invoke(command, ["-f", "-", "--prune"], input=document).output
    assert [text for text in texts if text.lower() not in page or f"\n    {text}\n" not in printed] == []


def test_a_model_and_a_resource_tell_what_is_no_longer_counted(cast, admin):
    cast.world.apply(models=[{"name": "small", "products": ["t4"]}])
    cast.world.add_nodes("npu-1", allocatable={"example.com/npu": 2})
    pod = cast.world.see(cast.world.pod("lab", requests={"example.com/npu": 1}), node="npu-1")
    *_, renamed = admin.call("DELETE", "models/small/", if_match="*")["dependents"]
    assert "small on 1 node(s) becomes t4" in renamed["text"]
    (uncounted,) = admin.call("DELETE", "resources/example.com/npu/", if_match="*")["dependents"]
    assert "1 pod(s) is no longer counted" in uncounted["text"]
    assert not Charge.objects.filter(uid=pod.uid, until=None).exists()
    assert AuditEntry.objects.get(section="resources", action="affect").after["pods"] == [f"lab/{pod.name}"]


LISTS = ("requests/?", "audit/?", "tokens/?", "pods/?state=all&", "workloads/?state=all&", "idle-pods/?show=all&")
NEW_VISION = team("vision", None, ["new-ns"], any=2) | {"members": [{"user": "outsider", "role": "lead"}]}


def leave_traces_and_delete(cast, admin):
    now, pod = cast.world.clock.now, {"namespace": "vision-ns", "name": "secret-job-0"}
    times = {"started_at": now, "evict_at": now, "moved_at": now, "ended_at": now}
    for preemptor, victim in (("vision", "sales"), ("sales", "vision")):
        names = {"vision": pod, "sales": {"namespace": "sales", "name": "forecast"}}
        reclaim = Reclaim.objects.create(team=preemptor, stage="done", **names[preemptor], **times)
        Eviction.objects.create(reclaim=reclaim, team=victim, size=GPU, evicted_at=now, **names[victim])
    IdleSpell.objects.create(uid="u", team="vision", held=GPU, since=now, seen_at=now, ended_at=now, **pod)
    cast.world.end(cast.running)
    admin.call("DELETE", "teams/vision/", if_match="*")
    cast.world.clock.advance(60)


def traces(client):
    replies = {path: client.send("GET", path + "page_size=500").text for path in (*LISTS, "reclaims/?")}
    return [path for path, text in replies.items() if "secret-" in text or "vision-ci" in text]


def test_a_new_team_of_the_name_sees_nothing_of_the_old_one(cast, admin):
    leave_traces_and_delete(cast, admin)
    cast.world.apply(teams=[NEW_VISION])
    heir = Api(cast.api("outsider"))
    assert traces(heir) == []
    assert len(traces(admin)) == len(LISTS) + 1
    heir.get(f"requests/{cast.request.id}/", 404)
    assert heir.column("audit/?name=vision", "action") == ["create"]
    asked = {"team": "vision", "model": "a100", "gpus": 1, "until": "2030-02-01T00:00:00Z", "reason": "ours"}
    assert heir.post("requests/", asked, 201)["id"] in heir.column("requests/", "id")


def test_a_new_team_gets_its_own_warnings_and_none_of_the_old_ones(cast, admin):
    def overspend():
        cast.world.clock.advance(7200)
        budgets.tend()

    overspend()
    leave_traces_and_delete(cast, admin)
    cast.world.apply(teams=[NEW_VISION | {"budgets": [{"gpuHours": 1}]}])
    assert not Notification.objects.filter(team="vision", routed=False).exists()
    cast.world.running("new-ns", 1, "t4-1")
    overspend()
    assert Notification.objects.filter(team="vision", kind="budget", routed=False).count() == 1
