from tests.importers.sources import convert, manifest, move_in, notes, refusal, room, teams

GPUS = "requests.nvidia.com/gpu"


def quota(name, hard, namespace="lab", **spec):
    return manifest("v1", "ResourceQuota", name, namespace, hard=hard, **spec)


def limit(*objects):
    return teams(convert("resourcequota", list(objects)))["lab"]["quotas"][0]["limit"]


def test_admits_what_kubernetes_would(world):
    move_in(world, convert("resourcequota"))
    rooms = {namespace: room(world, namespace) for namespace in ("vision", "speech", "web", "batch", "other")}
    assert rooms == {"vision": 4, "speech": 3, "web": 0, "batch": "unlimited", "other": "unlimited"}
    world.running("vision", 3)
    assert room(world, "vision", "t4-1") == 1


def test_lists_what_it_leaves_out():
    text = notes(convert("resourcequota"))
    assert "line 22: ResourceQuota vision/compute: spec.hard.requests.cpu, spec.hard.requests.memory: left out" in text
    assert "ResourceQuota vision/urgent: spec.scopeSelector: left out" in text
    assert "spec.hard.limits.nvidia.com/gpu: left out: Kubernetes does not enforce" in text
    assert "speech/compute: spec.hard: the limits on nvidia.com/gpu, nvidia.com/mig-1g.10gb are added up" in text
    assert "managedFields" not in text
    assert "status" not in text


def test_the_lowest_limit_is_taken_for_each_resource_and_then_they_are_added():
    one = quota("a", {GPUS: 4, "requests.amd.com/gpu": 1})
    other = quota("b", {GPUS: 2, "requests.amd.com/gpu": 8, "requests.tencent.com/vcuda-core": 50})
    assert limit(one, other) == 3.5


def test_opposite_scopes_bound_the_namespace():
    jobs = quota("jobs", {GPUS: 4}, scopes=["Terminating"])
    selector = {"matchExpressions": [{"scopeName": "NotTerminating", "operator": "Exists"}]}
    services = quota("services", {GPUS: 1}, scopeSelector=selector)
    assert limit(jobs, services) == 5
    assert limit(jobs, services, quota("all", {GPUS: 3})) == 3
    assert teams(convert("resourcequota", jobs)) == {}


def test_device_classes_of_whole_cards_count():
    hard = {f"{name}.nvidia.com.deviceclass.resource.k8s.io/devices": 3 for name in ("gpu", "mig")}
    assert limit(quota("claims", hard)) == 3


def test_quantities():
    assert [limit(quota("a", {GPUS: text})) for text in ("2000m", "1k", "1e1", "9Ei")] == [2, 1000, 10, 1_000_000]


def test_a_quota_needs_a_namespace():
    assert "ResourceQuota a: metadata.namespace: is required" in refusal("resourcequota", quota("a", {GPUS: 1}, None))
    assert "'*' is not a namespace name" in refusal("resourcequota", quota("a", {GPUS: 1}, "*"))
