"""Several sources in one portal: each prunes and changes only what is its own."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from quotas.audit.models import AuditEntry
from quotas.policy.editing import managed, objects
from quotas.policy.models import ManagedKeys
from quotas.policy.patches import Key
from quotas.policy.spec import InvalidPolicyError
from tests.api.calls import Api
from tests.pages.forms import Form
from tests.policy.documents import HEADER, apply, names, refusal, stored

pytestmark = pytest.mark.django_db

X = Key("teams", "x")


def centre(value):
    return f"teams: [{{name: x, costCenter: {value}}}]"


def test_a_source_prunes_its_own_objects_and_no_others():
    apply("teams: [{name: a}]\nmodels: [{name: t4}]\nsettings: {currency: EUR}", source="A")
    apply("teams: [{name: plain}]")
    apply("teams: [{name: b}, {name: old}]", source="B")
    outcome = apply("teams: [{name: b}]", source="B", prune=True)
    assert [str(change.key) for change in outcome.changes] == ["team old"]
    apply("teams: [{name: b}]", source="B", prune=True, take_over=True)
    assert names("teams") == ["a", "b", "plain"]
    apply("teams: [{name: b}]", source="B", prune_all=True)
    assert stored() == {"teams": [{"name": "b"}]}
    assert list(ManagedKeys.objects.values_list("source", "name")) == [("B", "b")]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_clash_is_refused_and_changes_nothing(dry_run):
    apply(centre(1), source="A")
    before = stored(), managed.sources_of(X), AuditEntry.objects.count()
    text = refusal(HEADER + "teams: [{name: new}, {name: x, costCenter: 2}]", source="C", dry_run=dry_run)
    assert text.startswith("line 3: teams[x].costCenter: is managed by A; change it there, or take it over with --take")
    assert (stored(), managed.sources_of(X), AuditEntry.objects.count()) == before


def test_a_take_over_is_told_and_audited_and_leaves_the_object_in_both_documents():
    apply("teams: [{name: x, costCenter: 1, members: [{user: ada}]}]", source="A")
    assert apply(centre(2), source="C", take_over=True).warnings == ["team x: A no longer manages costCenter"]
    entry = AuditEntry.objects.get(action="take over")
    assert (entry.name, entry.before["costCenter"], entry.after["costCenter"]) == ("x", "A", "C")
    assert "is managed by C" in refusal(HEADER + centre(1), source="A")
    apply("", source="C", prune=True)
    assert managed.sources_of(X) == {"name": "A", "members": "A"}


def test_a_renamed_source_prunes_what_it_took_over(cast):
    both = "teams: [{name: x, costCenter: 1}, {name: bare}]"
    apply(both, source="old")
    objects.update_object(cast.viewer("admin"), X, {"members": [{"user": "ada"}]}, version="*")
    apply(both, source="new", take_over=True)
    assert not ManagedKeys.objects.filter(source="old").exists()
    apply("", source="new", prune=True)
    assert not {"x", "bare"} & set(names("teams"))


@pytest.mark.parametrize("creator", ["", "A"])
@pytest.mark.parametrize("drops_first", [False, True])
def test_a_source_that_only_added_a_key_releases_it_and_prunes_nothing(creator, drops_first):
    apply("teams: [{name: x, members: [{user: ada}]}]", source=creator)
    apply(centre(1), source="B")
    if creator:
        apply("", source=creator)
    if drops_first:
        apply("", source="B")
    assert "B set only some of its keys" in apply("", source="B", prune=True).warnings[0]
    assert (names("teams"), ManagedKeys.objects.exists()) == (["x"], False)


def test_a_source_that_adopted_every_key_prunes_whatever_was_added_since():
    apply(centre(1))
    apply(centre(1), source="A")
    apply("teams: [{name: x, members: [{user: ada}]}]")
    apply("", source="A", prune=True)
    assert names("teams") == []


def test_the_upgrade_finds_the_source_that_created_an_object():
    apply("teams: [{name: plain}]")
    apply("teams: [{name: x}, {name: plain}]", source="A")
    apply("teams: [{name: x, costCenter: 1}, {name: plain, costCenter: 1}]")
    ManagedKeys.objects.update(prunes=False)
    import_module("quotas.migrations.0013_policy_sources").find_creators(apps, None)
    apply("", source="A", prune=True)
    assert names("teams") == ["plain"]


def test_the_same_value_stays_with_its_first_source_and_passes_on_when_that_drops_it():
    apply(centre(1), source="A")
    assert "A states the same costCenter" in " ".join(apply(centre(1), source="B").warnings)
    assert managed.sources_of(X) == {"name": "A", "costCenter": "A"}
    apply("teams: [{name: x}]", source="A")
    assert managed.sources_of(X) == {"name": "A", "costCenter": "B"}


def test_the_first_source_can_still_change_a_value_that_another_repeats():
    apply(centre(1), source="A")
    apply(centre(1), source="B")
    apply(centre(2), source="A")
    assert "is managed by A" in refusal(HEADER + centre(1), source="B")


@pytest.mark.parametrize(("first", "last"), ["AB", "BA"])
def test_a_shared_object_goes_with_the_last_source_that_lists_it(first, last):
    apply(centre(1), source="A")
    apply("teams: [{name: x, members: [{user: ada}]}]", source="B")
    assert apply("", source=first, prune=True).warnings == [f"team x is not pruned, because it also belongs to {last}"]
    assert set(managed.sources_of(X).values()) == {last}
    apply("", source=last, prune=True)
    assert names("teams") == []


def test_what_a_source_dropped_is_still_its_own_to_prune_until_another_lists_it():
    apply("teams: [{name: x}, {name: moved}]", source="A")
    apply("", source="A")
    apply("", source="A")
    assert managed.sources_of(X) == {}
    apply("teams: [{name: moved}]", source="B", prune=True)
    assert names("teams") == ["moved", "x"]
    apply("", source="A", prune=True)
    assert names("teams") == ["moved"]


def test_a_later_object_of_the_same_name_is_not_the_former_sources():
    apply(centre(1), source="A")
    apply("", source="A")
    apply("", prune=True)
    apply(centre(2))
    assert apply("", source="A", prune=True).changes == []


def test_pruning_a_section_resets_only_the_sources_own_keys(cast):
    apply("settings: {unassignedNamespaces: deny}")
    apply("settings: {currency: EUR, reclaim: true, idleMinutes: 5, gangSeconds: 9, noticeSeconds: 3}", source="A")
    apply("settings: {placement: spread, reclaim: true}", source="B")
    apply("settings: {currency: EUR, reclaim: true}", source="A")
    objects.update_object(cast.viewer("admin"), Key("settings"), {"gangSeconds": 10}, version="*")
    apply("", source="A", prune=True)
    kept = {"unassignedNamespaces": "deny", "placement": "spread", "reclaim": True, "gangSeconds": 10}
    assert stored()["settings"] == kept


@pytest.mark.parametrize("body", [centre(1), "settings: {currency: EUR}"])
def test_a_plain_prune_is_refused_at_every_door_while_it_would_hit_a_source(cast, body):
    whole = HEADER + "\n".join(f"{section}: {items}" for section, items in stored().items()).replace("None", "null")
    apply(body, source="A")
    before = stored()
    assert "is managed by A" in refusal(whole, prune=True)
    admin = Api(cast.api("admin"))
    assert "is managed by A" in admin.post("policy/apply/?prune=true", whole, 400)["message"]
    page = Form(cast.browser("admin"), "/policy/document/")
    page.send({"document": whole, "prune": "on"})
    assert "is managed by A" in page.errors["document"]
    assert stored() == before
    assert len(admin.post("policy/apply/?prune_all=true", whole)["changes"]) == 1
    assert not ManagedKeys.objects.exists()


def test_a_plain_command_overrides_and_says_so_and_the_source_can_still_prune():
    apply(centre(1), source="A")
    assert apply(centre(2)).warnings == ["team x: A no longer manages costCenter"]
    assert apply("", source="B", prune=True).changes == []
    apply("", source="A", prune=True)
    assert names("teams") == []


def test_the_api_takes_over_only_when_told(cast):
    admin = Api(cast.api("admin"))
    admin.post("policy/apply/?managed_by=A", HEADER + centre(1))
    admin.post("policy/apply/?managed_by=B", HEADER + centre(2), 400)
    admin.post("policy/apply/?take_over=true", HEADER + centre(2), 400)
    admin.post("policy/apply/?managed_by=B&take_over=true", HEADER + centre(2))
    assert admin.get("teams/x/")["managed_by"] == {"name": "B", "costCenter": "B"}


def test_claims_of_an_earlier_release_hold():
    """It gave `name` to whichever source came last."""
    apply("teams: [{name: x, costCenter: 1, members: [{user: ada}]}]")
    ManagedKeys.objects.create(section="teams", name="x", source="A", keys=["costCenter"])
    ManagedKeys.objects.create(section="teams", name="x", source="B", keys=["members", "name"])
    assert "is managed by A" in refusal(HEADER + centre(2), source="B")
    assert apply("", source="B", prune=True).changes == []
    apply("teams: [{name: y, costCenter: 1}]")
    ManagedKeys.objects.create(section="teams", name="y", source="A", keys=["costCenter", "name"])
    apply("", source="A", prune=True)
    assert names("teams") == ["x"]


DOCUMENTS = st.dictionaries(st.sampled_from("xy"), st.sampled_from([None, "1", "2"]))


@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(st.tuples(st.sampled_from("ABC"), DOCUMENTS, st.booleans(), st.booleans()), min_size=3, max_size=7))
def test_no_source_removes_what_another_lists_and_each_key_has_one_manager(steps):
    latest = {}
    with transaction.atomic():
        for source, teams, prune, take_over in steps:
            items = [{"name": name} | ({"costCenter": value} if value else {}) for name, value in teams.items()]
            try:
                apply(f"teams: {items}", source=source, prune=prune, take_over=take_over)
            except InvalidPolicyError:
                assert not take_over
                continue
            for name in teams if take_over else ():  # a source that is left with no key no longer counts
                kept = ManagedKeys.objects.filter(name=name).exclude(source=source)
                assert all("costCenter" in row.keys + row.shared for row in kept)
                for other in latest.keys() - {row.source for row in kept}:
                    latest[other].pop(name, None)
            latest[source] = dict(teams)
            listed = {name for document in latest.values() for name in document}
            assert listed <= set(names("teams"))
            keys = [(row.name, key) for row in ManagedKeys.objects.all() for key in row.keys]
            assert len(keys) == len(set(keys))
            assert {name for name, key in keys if key == "name"} == listed
        transaction.set_rollback(True)
