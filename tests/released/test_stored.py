"""A database that a release wrote is upgraded, read and written by today's code, and then by the release's SQL."""

from graphlib import TopologicalSorter
from types import SimpleNamespace

import pytest
import yaml

from tests.released.comparison import losses
from tests.released.databases import PostgreSQL, SQLite
from tests.released.releases import answers_to, read

# Django and django-allauth bring these tables, and the portal writes nothing into them.
UNUSED_TABLES = ("auth_group", "quotas_user_groups", "quotas_user_user_permissions", "account_", "socialaccount_")


def snapshot(database, columns=None):
    found = database.columns()
    return SimpleNamespace(
        columns=found,
        rows=database.contents(columns or found),
        unique_keys=database.unique_keys(),
        foreign_keys=database.foreign_keys(),
    )


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgrade(release, request, tmp_path_factory):
    kind, directory = request.param, tmp_path_factory.mktemp("upgrade")
    database = SQLite(directory) if kind == "sqlite" else PostgreSQL(request.getfixturevalue("postgres_url"))
    database.load(read(release, f"{kind}.sql"))
    record, place = read(release, f"{kind}.json"), {"directory": directory, "database": database}
    before = snapshot(database)
    assert answers_to([{"command": ["migrate"]}], record["now"], **place) == [{"status": 0}]
    after = snapshot(database, before.columns)
    answers = answers_to(record["calls"], record["now"], **place)
    return SimpleNamespace(database=database, before=before, after=after, calls=record["calls"], answers=answers)


def test_the_record_has_rows_in_every_table(upgrade):
    assert [name for name, rows in upgrade.before.rows.items() if not rows and not name.startswith(UNUSED_TABLES)] == []


def test_migrating_keeps_every_row(upgrade):
    lost = {table: set(rows) - set(upgrade.after.rows[table]) for table, rows in upgrade.before.rows.items()}
    assert {table: rows for table, rows in lost.items() if rows} == {}


def test_every_call_is_answered_as_the_release_answered_it(release, upgrade):
    found = [
        f"{call.get('request') or call.get('command')}: {loss}"
        for call, answer in zip(upgrade.calls, upgrade.answers, strict=True)
        for loss in losses(call["answer"], answer)
    ]
    corrected = [start for starts in yaml.safe_load(read(release, "corrected.yaml")).values() for start in starts]
    unexplained = [loss for loss in found if not loss.startswith(tuple(corrected))]
    assert not unexplained, "\n".join(unexplained)
    assert [start for start in corrected if not any(loss.startswith(start) for loss in found)] == []


def test_no_column_is_dropped_or_changed(upgrade):
    assert list(losses(upgrade.before.columns, upgrade.after.columns)) == []


def test_old_pods_need_not_fill_new_columns(upgrade):
    demanding = [
        (table, column)
        for table, columns in upgrade.before.columns.items()
        for column, (_, may_be_null, default) in upgrade.after.columns[table].items()
        if column not in columns and not may_be_null and default is None
    ]
    assert demanding == []


def test_the_unique_keys_over_old_columns_are_the_same(upgrade):
    """Old pods name them in ON CONFLICT, and would not respect a new one."""
    old = upgrade.before.columns
    now = {key for key in upgrade.after.unique_keys if key[0] in old and set(key[1]) <= old[key[0]].keys()}
    assert now == upgrade.before.unique_keys


def test_no_new_foreign_key_stops_an_old_pods_delete(upgrade):
    """Django cascades in Python, so an old pod leaves the rows that point through a key that it does not know."""
    new = upgrade.after.foreign_keys - upgrade.before.foreign_keys
    assert [key for key in new if key[2] in upgrade.before.columns] == []


def test_old_pods_can_delete_and_insert_every_row(upgrade):
    """They name only the tables and columns that they know. By now, today's code has written its own too."""
    database, old = upgrade.database, upgrade.before
    parents = {table: {key[2] for key in old.foreign_keys if key[0] == table} for table in old.columns}
    tables = list(TopologicalSorter(parents).static_order())
    with database.transaction() as connection:
        for table in reversed(tables):
            connection.execute(f'DELETE FROM "{table}"')
    with database.transaction() as connection:
        for table in tables:
            names, slots = '", "'.join(old.columns[table]), ", ".join([database.PLACEHOLDER] * len(old.columns[table]))
            connection.cursor().executemany(f'INSERT INTO "{table}" ("{names}") VALUES ({slots})', old.rows[table])
    assert database.contents(old.columns) == old.rows


def test_the_policy_document_and_its_export_mean_the_same_on_an_empty_database(release, tmp_path):
    record, document = read(release, "sqlite.json"), read(release, "policy.yaml")
    exported = next(call["answer"]["body"] for call in record["calls"] if call.get("command") == ["export"])
    # The database also holds a team from another source.
    named = {team["name"] for team in yaml.safe_load(document)["teams"]}
    expected = exported | {"teams": [team for team in exported["teams"] if team["name"] in named]}
    calls = []
    for text in (document, yaml.safe_dump(exported)):
        calls += [{"command": ["apply", "-f", "-"], "input": text}, {"command": ["export"]}]
    answers = answers_to(calls, record["now"], directory=tmp_path)
    wanted = [{"status": 0}, {"body": expected}, {"status": 0}, {"body": exported}]
    assert list(losses(wanted, answers)) == []


def test_the_policy_document_uses_every_key(release):
    used, values = set(), [("", yaml.safe_load(read(release, "policy.yaml")))]
    for place, value in values:
        used.add(place)
        if isinstance(value, dict):
            values += [(f"{place}.{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list):
            values += [(place, inner) for inner in value]
    start, api = "GET /api/v1/policy/ reply", read(release, "interface.json")["api"]
    known = {
        f"{subject.removeprefix(start)}.{key}" for subject in api if subject.startswith(start) for key in api[subject]
    }
    assert ".teams.quotas.limit" in known
    assert known - used == set()


@pytest.mark.parametrize(
    ("then", "now", "is_kept"),
    [
        ({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}, True),
        ({"a": [{"b": 1}]}, {"a": [{"b": 2}]}, False),
        ({"a": None}, {}, False),
        ({"a": []}, {"a": ["node"]}, False),
        ({"message": "old words"}, {"message": "new words"}, True),
        ({"message": "old words"}, {"message": ""}, False),
        ({"notices": [{"code": "a"}]}, {"notices": [{"code": "b"}, {"code": "a"}]}, True),
        ({"notices": [{"code": "a"}]}, {"notices": [{"code": "b"}]}, False),
    ],
)
def test_the_comparison_passes_additions_only(then, now, is_kept):
    assert any(losses(then, now)) != is_kept
