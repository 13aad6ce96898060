"""The limits of one document, and policies that are near or over them."""

import pytest
import yaml
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.commands.local import LocalPortal
from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.common import yaml_text
from quotas.ledger.state import current_policy
from quotas.policy import document as policy_document
from quotas.policy import store as policy_store
from quotas.policy.editing import services as policy
from quotas.policy.spec import InvalidPolicyError, parse_policy
from tests.worst_inputs import POLICY, REAL_TEAM, teams, times


def apply(text, **options):
    with policy_document.read(text, current_policy) as patch:
        return policy.apply_document(patch, actor=Actor("test", Via.COMMAND), **options)


def test_a_thousand_real_teams_are_stored_whole(world):
    apply(teams(1000, REAL_TEAM))
    stored = policy_store.load()
    assert stored == current_policy()
    assert [(len(t.quotas), len(t.members), len(t.namespaces)) for t in stored.teams] == [(8, 20, 4)] * 1000


def test_the_rows_of_all_teams_count_together():
    with (
        pytest.raises(InvalidPolicyError, match=r"has 41,164 quotas, members, .* the limit is 40,000; split it"),
        policy_document.read(teams(41, f"Members: [{times('{user: u@}', 1000)}]")),
    ):
        pass


def test_the_export_of_a_policy_over_the_limits_can_be_edited_and_applied(world, cast, monkeypatch):
    monkeypatch.setattr(yaml_text, "MAX_VALUES", 6000)
    monkeypatch.setattr(policy_document, "MAX_ROWS", 2000)
    for half in "ab":
        apply(teams(50, f"members: [{times('{user: u@, role: lead}', 35)}]").replace("name: t", f"name: {half}"))
    monkeypatch.setattr(policy_document, "ROOM_TO_EDIT", 10)
    exported = policy_document.write(current_policy())
    with pytest.raises(InvalidPolicyError, match="more than 6,000 values"), policy_document.read(exported):
        pass

    assert LocalPortal().apply(exported.encode(), source="", dry_run=False)["changes"] == []
    edited = exported.replace("- name: a0\n", "- name: a0\n  costCenter: c\n")
    reply = cast.api("admin").post("/api/v1/policy/apply/", edited, "application/yaml")
    assert [change["name"] for change in reply.json()["changes"]] == ["a0"]


def test_the_statements_of_a_change_do_not_grow_with_its_objects(world):
    def statements(prefix, count):
        def document(n):
            keys = f"costCenter: c{n}, quotas: [{{model: m, limit: {n}}}], members: [{{user: u{n}}}]"
            pool = f"nodeSelector: {{a: b}}, prices: [{{model: m, pricePerHour: {n}.5}}]"
            sections = {"teams": keys, "models": f"pricePerHour: {n}", "pools": pool}
            return POLICY + "".join(
                f"{name}: [{times(f'{{name: {prefix}@, {body}}}', count)}]\n" for name, body in sections.items()
            )

        with CaptureQueriesContext(connection) as queries:
            apply(document(1))
            apply(document(2))
        assert policy_store.load() == current_policy()
        return len(queries)

    statements("a", 1)
    assert statements("b", 2) == statements("c", 30)


def test_yaml_is_written_as_pyyaml_writes_it():
    texts = ["no", "0471", "1", "1e3", "null", "", " a", "*", "a: b", "é\U0001f600", "a\nb", "2030-01-01", "x " * 90]
    value = {"texts": texts, "others": [1, 1.0, True, 0.000001, None, [], {}, [[1], {"1": 2}]]}
    value |= policy_document.as_document(parse_policy({"teams": [{"name": "on", "quotas": [{"model": "a"}]}]}))
    options = {"sort_keys": False, "default_flow_style": False, "allow_unicode": True, "width": 120}
    assert yaml_text.write(value) == yaml.dump(value, Dumper=yaml.CSafeDumper, **options)


def test_a_long_selector_is_kept_whole_and_its_faults_are_found():
    labels = {f"k{n}": "v" for n in range(250)}
    assert parse_policy({"pools": [{"name": "p", "nodeSelector": labels}]}).pools[0].node_selector == labels
    with pytest.raises(InvalidPolicyError, match=r"pools\[p\].nodeSelector.z: '_' is not a label value"):
        parse_policy({"pools": [{"name": "p", "nodeSelector": labels | {"z": "_"}}]})
