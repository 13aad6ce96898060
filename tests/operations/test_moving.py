"""The steps of docs/operations.md for a move to PostgreSQL and after a restore."""

import json

import psycopg
from django.core.management import call_command

from quotas.ledger.models.workloads import Charge
from tests.commands.conftest import runner
from tests.world import team

FILL = """
from django.utils import timezone
from types import SimpleNamespace
from portal import storage
from tests.cast import Cast
from tests.world import World
storage.prepare()
cast = Cast(World(SimpleNamespace(now=timezone.now())))
cast.world.end(cast.running)
cast.api("admin")
"""
USE = """
from django.core.management import call_command
from django.utils import timezone
from types import SimpleNamespace
from tests.world import World
call_command("dumpdata", "quotas", format="jsonl", output="moved.jsonl")
world = World(SimpleNamespace(now=timezone.now()))
world.running("sales", 3, "t4-1", uid="new")
world.refused("sales", 1, uid="over")
"""


def test_a_move_from_sqlite_keeps_every_row_and_takes_new_ones(tmp_path, postgres_url, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute("CREATE DATABASE moved")
    gpuquota, url = runner(tmp_path), postgres_url.removesuffix("postgres") + "moved"
    gpuquota("django", "shell", "-c", FILL)

    gpuquota("django", "dumpdata", "quotas", "--format=jsonl", "--output", "portal.jsonl")
    gpuquota("migrate", DATABASE_URL=url)
    gpuquota("django", "loaddata", "portal.jsonl", DATABASE_URL=url)

    gpuquota("django", "shell", "-c", USE, DATABASE_URL=url)
    before, after = (
        sorted(json.dumps(json.loads(line), sort_keys=True) for line in (tmp_path / name).read_text().splitlines())
        for name in ("portal.jsonl", "moved.jsonl")
    )
    assert after == before
    tables = {json.loads(row)["model"].removeprefix("quotas.") for row in before}
    assert tables >= {"charge", "price", "capacity", "workload", "user", "token", "auditentry", "quotarequest"}


def test_after_a_restore_pods_wait_for_those_that_the_backup_lacks(world):
    world.start(team("vision", a100=2))
    since_the_backup = world.pod("vision", 2, node="a100-1")
    call_command("after_restore")
    pod = world.pod("vision")
    assert "still reading" in world.filter(pod).refusal.text
    world.list_pods(since_the_backup, pod)
    assert "no room" in world.filter(pod).refusal.text
    assert not world.row(since_the_backup).bypassed
    assert Charge.objects.count() == 1
