from tests.importers.sources import convert, manifest, move_in, notes, refusal, room, teams
from tests.world import GPU


def quota(namespace, name="quota", **spec):
    return manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", name, namespace, **spec)


def test_borrowing_stops_at_max_and_at_the_sum_of_min(world):
    imported = convert("elasticquota")
    move_in(world, imported)
    assert [room(world, name) for name in ("vision", "speech", "other")] == [5, 6, "unlimited"]
    world.running("vision", 5)
    assert room(world, "speech") == 1
    assert teams(imported)["vision"]["quotas"][0]["guaranteed"] == 4


def test_without_any_min_each_keeps_its_max():
    imported = convert("elasticquota", quota("a", max={GPU: 2}))
    assert teams(imported) == {"a": {"namespaces": ["a"], "quotas": [{"model": "any", "limit": 2}]}}
    assert "no `min` gives any GPUs" in notes(imported)


def test_a_namespace_may_have_the_parents_name():
    imported = convert("elasticquota", quota("elastic-quotas", min={GPU: 2}))
    assert teams(imported)["elastic-quotas"]["parent"] == "elastic-quotas-all"


def test_other_dialects_are_refused():
    assert "a namespace has one ElasticQuota" in refusal("elasticquota", [quota("a"), quota("a", "second")])
    labels = {"labels": {"quota.scheduling.koordinator.sh/parent": "top"}}
    assert "Koordinator" in refusal("elasticquota", quota("a", metadata=labels))
