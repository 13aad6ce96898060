import sqlite3
from contextlib import closing

from portal.celery import app as celery_app
from quotas.replay import tasks
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import wait_until_ready

ASK = """
from portal import storage
from quotas.access.rules import Viewer
from quotas.policy.spec import Policy
from quotas.replay import services as simulations
storage.prepare()
for duration in ("soon", "60"):
    trace = f"team,submit_time,duration,gpus\\na,0,{duration},1".encode()
    simulations.ask(Viewer("admin", "page", is_admin=True), "", Policy(), Policy(), trace=trace, node_shapes=["1x8"])
"""


def test_the_real_worker_takes_each_replay_in_turn(tmp_path):
    def states():
        with closing(sqlite3.connect(next(tmp_path.glob("data/*.sqlite3")))) as database:
            return [state for (state,) in database.execute("SELECT state FROM quotas_simulation ORDER BY id")]

    (tmp_path / "kubeconfig").touch()
    portal = Portal(tmp_path, tmp_path / "kubeconfig")
    try:
        portal.output("django", "shell", "-c", ASK)
        wait_until_ready(portal.spawn("worker"), tmp_path / "worker.log", lambda: states() == ["failed", "done"])
    finally:
        portal.kill()


def test_a_periodic_pass_makes_up_for_a_lost_message():
    assert tasks.simulate.name in {entry["task"] for entry in celery_app.conf.beat_schedule.values()}
