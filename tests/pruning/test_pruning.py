from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.celery import app as celery_app
from quotas.audit.models import AuditEntry
from quotas.ledger import state
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import Charge, Ledger, Workload
from quotas.ledger.occupancy import occupancy_at
from quotas.policy.models import Price
from quotas.pruning import passes as in_cluster
from quotas.pruning import services as pruning
from quotas.pruning import tasks
from tests.world import team

DAY = 86400


@pytest.fixture
def cluster(world, monkeypatch):
    """The UIDs of the pods that the API server still has."""
    world.start(team("vision", a100=4), models=[{"name": "a100", "products": ["a100"], "pricePerHour": 2}])
    uids = set()
    monkeypatch.setattr(in_cluster, "_pod_uids", lambda: uids)
    return uids


def prune(world, days):
    world.clock.advance(days * DAY)
    Ledger.objects.update(watched_at=world.clock.now)
    tasks.prune()
    return set(Workload.objects.values_list("uid", flat=True))


def test_only_old_ended_workloads_and_old_audit_entries_go(world, cluster):
    live = {world.running("vision").uid, world.refused("vision", 9).uid}
    world.end(world.running("vision"))
    world.end(world.refused("vision", 9))
    world.remove_node("t4-1")
    world.apply(models=[{"name": "a100", "pricePerHour": 3}])
    assert len(prune(world, days=29)) == 4
    recent = world.end(world.running("vision"))
    history = [list(model.objects.order_by("id").values()) for model in (Charge, Capacity, Price)]
    assert prune(world, days=2) == {*live, recent.uid}
    entries = AuditEntry.objects.count()
    prune(world, days=698)
    assert AuditEntry.objects.count() == entries > 1
    world.apply(teams=[team("vision", a100=5)])
    assert prune(world, days=2) == live
    assert AuditEntry.objects.count() == 1
    assert [list(model.objects.order_by("id").values()) for model in (Charge, Capacity, Price)] == history


def test_zero_days_keeps_for_ever(world, cluster, settings):
    settings.KEEP_WORKLOADS = settings.KEEP_AUDIT_LOG = timedelta(0)
    pod = world.end(world.running("vision"))
    assert prune(world, days=9999) == {pod.uid}
    assert AuditEntry.objects.exists()


def test_a_finished_pod_that_the_cluster_still_has_is_not_charged_again(world, cluster):
    pod = world.end(world.running("vision"))
    cluster.add(pod.uid)
    prune(world, days=31)
    world.list_pods(pod)
    assert Charge.objects.count() == 1


def test_workloads_stay_while_the_cluster_cannot_be_read(world, caplog):
    world.start(team("vision", a100=4))
    pod = world.end(world.running("vision"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        assert prune(world, days=31) == {pod.uid}
    assert "kept until the cluster can be read" in caplog.text


def test_workloads_stay_while_the_watcher_is_behind(world, cluster):
    world.end(world.running("vision"))
    world.clock.advance(31 * DAY)
    tasks.prune()
    assert Workload.objects.exists()


def test_an_idle_process_does_not_keep_a_pruned_pod_on_its_node(world, cluster):
    def pods_in_cache():
        with occupancy_at(state.read_ledger()) as occupancy:
            return occupancy.usual.total()

    pod = world.running("vision")
    assert pods_in_cache() == 1
    world.end(pod)
    prune(world, days=31)
    assert pods_in_cache() == 0


def test_a_pass_deletes_a_bounded_number_in_batches(world, cluster, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    monkeypatch.setattr(pruning, "MAX_BATCHES", 2)
    pods = [world.end(world.running("vision")) for _ in range(8)]
    cluster.update(pod.uid for pod in pods[:3])
    with CaptureQueriesContext(connection) as queries:
        assert len(prune(world, days=31)) == 4
    assert sum(query["sql"].startswith("DELETE") for query in queries) == 2
    assert prune(world, days=0) == cluster


def test_beat_queues_it():
    assert tasks.prune.name in {entry["task"] for entry in celery_app.conf.beat_schedule.values()}
