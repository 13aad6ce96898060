"""SQL that is written once gives what the ORM gives."""

from quotas.ledger.cached_sql import any_exists, cached_query
from quotas.ledger.models.workloads import Workload
from tests.world import team


def test_a_cached_query_follows_its_arguments(world):
    world.start(team("vision", any=10))
    owners = ["plain", '"it\'s" 100%s \\ ü', "<argument 1>"]
    uids = [world.running("vision", owner_name=owner).uid for owner in owners]

    def query(owner, namespace):
        rows = Workload.objects.filter(namespace=namespace, owner_name=owner, options=[], state="running")
        return rows.values_list("uid", "size", "gang_size", "protected")

    cached = cached_query(query)
    for owner, uid in zip(owners, uids, strict=True):
        assert cached(owner, "vision") == list(query(owner, "vision")) == [(uid, 10**6, None, False)]
        assert cached(owner, "vision")[0][3] is False
        assert cached(owner, "speech") == []


def test_any_exists_asks_afresh_about_each_query(world):
    world.start(team("vision", any=1))
    is_busy = any_exists(Workload.objects.in_queue(), Workload.objects.filter(state="running"))
    assert not is_busy()
    pod = world.running("vision")
    assert is_busy()
    world.end(pod)
    assert not is_busy()
    world.refused("vision", 2)
    assert is_busy()
