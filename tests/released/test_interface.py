"""All that a release offered is still offered. test_stored.py also calls each route, and compares the answers."""

import json
import re

import pytest
import yaml

from tests.chart.helm import Helm
from tests.released.driver import SERVERS
from tests.released.releases import HERE, read, run

ASK_HEALTH = """
from wsgiref.util import setup_testing_defaults
from portal.wsgi import application
setup_testing_defaults(request := {"PATH_INFO": "/healthz"})
application(request, lambda status, headers: print(status))
"""


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return json.loads(run(HERE / "interface.py", directory=tmp_path_factory.mktemp("interface")))


@pytest.mark.parametrize("part", ["routes", "api", "commands", "settings", "tasks", "chart", "labels", "migrations"])
def test_nothing_is_gone(release, today, part):
    """Of a migration, what may not go is the digest of its text."""
    then, now = read(release, "interface.json")[part], today[part]
    assert then.keys() - now.keys() == set()
    assert [(subject, name) for subject, names in then.items() for name in names if name not in now[subject]] == []


def test_no_call_or_command_requires_anything_new(release, today):
    then, now = read(release, "interface.json")["required"], today["required"]
    assert [(subject, name) for subject in then for name in now.get(subject, ()) if name not in then[subject]] == []


def test_the_manual_lists_every_setting(today):
    listed = re.findall(r"^\| `([A-Z_]+)` ", (HERE.parent.parent / "docs/settings.md").read_text(), re.MULTILINE)
    assert {f"GPUQUOTA_{name}" for name in listed} == set(today["settings"]["variables"])


@pytest.mark.parametrize("module", SERVERS.values())
def test_the_wsgi_module_serves_under_each_settings_module(module, tmp_path):
    assert run("-c", ASK_HEALTH, directory=tmp_path, DJANGO_SETTINGS_MODULE=module) == "200 OK\n"


def test_manage_py_finds_no_missing_migration(tmp_path):
    (tmp_path / "data").mkdir()
    assert run("manage.py", "django", "makemigrations", "--check", directory=tmp_path) == "No changes detected\n"


def test_the_chart_takes_the_released_values(release, tmp_path):
    assert Helm(tmp_path).render(yaml.safe_load(read(release, "values.yaml")))
