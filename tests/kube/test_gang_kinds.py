"""Which gang a pod is in, and how many GPU pods that gang waits for. The objects are written for these tests."""

from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest

from quotas.kube.client import ClusterError
from quotas.kube.formats import gang_sizes
from quotas.kube.formats.gang_names import UNREAD_SIZE, gang_of
from quotas.kube.formats.objects import PodObject
from quotas.kube.gangs import read_size
from quotas.ledger.gangs import Unready
from quotas.sandbox import manifests

SET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = {f"alpha.{SET}/exclusive-topology": "rack"}
CHILD = {f"{SET}/jobset-name": "s", f"{SET}/replicatedjob-name": "w", f"{SET}/job-index": "1"}
GROUP = {f"{LWS}/name": "s", f"{LWS}/group-index": "3"}
IN_POD_GROUP = {"scheduling.x-k8s.io/pod-group": "g"}
LAUNCHER = {
    f"training.kubeflow.org/{key}": value
    for key, value in {"operator-name": "mpi-operator", "job-name": "s", "job-role": "launcher"}.items()
}
POD_GROUPS, JOB_SETS = "scheduling.x-k8s.io/v1alpha1/podgroups", "jobset.x-k8s.io/v1alpha2/jobsets"
MPI_JOBS = "kubeflow.org/v2beta1/mpijobs"


@pytest.mark.parametrize(
    ("labels", "annotations", "owner", "expected"),
    [
        ({"gpuquota.io/gang": "a", "gpuquota.io/gang-size": "4"}, {}, "PyTorchJob", ("Gang/a", 4)),
        ({"gpuquota.io/gang": "a"}, {"gpuquota.io/gang-size": "999999"}, "", ("Gang/a", 10_000)),
        ({"gpuquota.io/gang": "a"}, {"gpuquota.io/gang-size": "-1"}, "", ("", None)),
        ({"ray.io/cluster": "r"}, {"scheduling.k8s.io/group-name": "v"}, "", ("PodGroup.volcano/v", None)),
        (IN_POD_GROUP, {}, "PyTorchJob", ("PodGroup/g", None)),
        (CHILD, {}, "Job", ("JobSet/s", None)),
        (CHILD | IN_POD_GROUP, EXCLUSIVE, "Job", ("JobSet/s/w/1", None)),
        (CHILD, EXCLUSIVE | {f"alpha.{SET}/node-selector": "true"}, "Job", ("JobSet/s", None)),
        (GROUP, {}, "StatefulSet", ("LeaderWorkerSet/s/3", None)),
        (LAUNCHER, {}, "Job", ("MPIJob/s", None)),
        ({"volcano.sh/job-name": "v"}, {}, "Job", ("Job.volcano/v", None)),
        ({}, {}, "PyTorchJob", ("PyTorchJob/owner", None)),
        ({}, {}, "JAXJob", ("JAXJob/owner", None)),
        ({}, {}, "Job", ("", None)),
    ],
)
def test_a_pod_names_its_gang(labels, annotations, owner, expected):
    assert gang_of(labels, annotations, owner, "owner") == expected


def part(gpus=1, **keys):
    return {"template": {"spec": manifests.pod("", "", gpus)["spec"]}, **keys}


def job(replicas, gpus=1, depends_on=None, name="", **keys):
    return {"name": name, "replicas": replicas, "dependsOn": depends_on, "template": {"spec": part(gpus, **keys)}}


def mpi(launcher_gpus=0, **keys):
    return {"mpiReplicaSpecs": {"Launcher": part(launcher_gpus), "Worker": part(replicas=2)}, **keys}


def lws(leader_gpus=1, **keys):
    templates = {"leaderTemplate": part(leader_gpus)["template"], "workerTemplate": part()["template"]}
    return {"replicas": 5, "leaderWorkerTemplate": {"size": 4, **templates}, **keys}


ROLES = {"Master": part(), "Worker": part(replicas=7)}
TORCH = {"pytorchReplicaSpecs": ROLES}
JOBS = {"replicatedJobs": [job(2, parallelism=3), job(1, 0), job(1, parallelism=9, completions=2), job(5, 1, [{}])]}
WORKERS = [part(replicas=9, minReplicas=2, numOfHosts=2), part(0, minReplicas=5), part(minReplicas=1, suspend=True)]
RAY = {"headGroupSpec": part(), "workerGroupSpecs": [part(replicas=5, minReplicas=0, maxReplicas=3)]}
LATE = {"launcherCreationPolicy": "WaitForWorkersReady"}
TASKS = [part(name="a", replicas=2), part(name="b", replicas=3, dependsOn={"name": ["a"]})]


@pytest.mark.parametrize(
    ("kind", "spec", "size"),
    [
        ("PyTorchJob", TORCH, 8),
        ("PyTorchJob", TORCH | {"elasticPolicy": {"minReplicas": 2}}, 3),
        ("PaddleJob", {"paddleReplicaSpecs": ROLES, "elasticPolicy": {"minReplicas": 4}}, 5),
        ("TFJob", {"tfReplicaSpecs": ROLES | {"PS": part(0, replicas=3)}}, 8),
        ("XGBoostJob", {"xgbReplicaSpecs": ROLES}, 8),
        ("JAXJob", {"jaxReplicaSpecs": ROLES}, 8),
        ("MXJob", {"mxReplicaSpecs": ROLES}, 8),
        ("MPIJob", mpi(), 2),
        ("MPIJob", mpi(1), 3),
        ("MPIJob", mpi(1, **LATE), 2),
        ("JobSet", JOBS, 8),
        ("JobSet", JOBS | {"startupPolicy": {"startupPolicyOrder": "InOrder"}}, 6),
        ("LeaderWorkerSet", lws(), 4),
        ("LeaderWorkerSet", lws(0), 3),
        ("LeaderWorkerSet", lws(startupPolicy="LeaderReady"), 1),
        ("RayCluster", {"headGroupSpec": part(0), "workerGroupSpecs": WORKERS}, 4),
        ("RayCluster", RAY, 4),
        ("RayCluster", RAY | {"enableInTreeAutoscaling": True}, 1),
        ("Job.volcano", {"tasks": TASKS}, 2),
        ("Job.volcano", {"tasks": [part(replicas=5, minAvailable=3)]}, 3),
    ],
)
def test_a_jobs_minimum_counts_its_gpu_pods(kind, spec, size):
    assert gang_sizes.minimum(kind, spec, bool) == size


def pod(labels=None, annotations=None, *, gpus=1, owner="", phase="Pending", second=0):
    made = manifests.pod("p", "ns", gpus, labels=labels, node_name=None if phase == "Pending" else "node")
    owners = [{"kind": owner, "name": "s"}] if owner else []
    created = f"2030-01-01T00:00:{second:02}Z"
    made["metadata"] |= {"annotations": annotations, "ownerReferences": owners, "creationTimestamp": created}
    return made | {"status": {"phase": phase}}


def size_of(objects, *pods, waited=0, annotations=None):
    """Of the last pod's gang. For each collection, `objects` has a spec, an HTTP status, or None for no item."""

    def get(path, **query):
        spec = objects.get(path.removeprefix("/apis/").replace("/namespaces/ns", ""), 404)
        if isinstance(spec, int):
            raise ClusterError(spec, "refused")
        return {"items": [] if spec is None else [{"metadata": {"annotations": annotations or {}}, "spec": spec}]}

    page = SimpleNamespace(items=[msgspec.json.encode(item) for item in pods])
    facts = [msgspec.convert(item, PodObject).facts() for item in pods]
    present = sum(bool(it.gang == facts[-1].gang and it.requests and not it.over) for it in facts)
    gang = Unready("ns", facts[-1].gang, present, timedelta(seconds=waited), is_sized=False)
    cluster = SimpleNamespace(get=get, pages=lambda *_, **__: [page])
    return read_size(cluster, SimpleNamespace(gpu_requests=dict), gang)


@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_an_mpi_job_is_read_in_the_version_that_the_cluster_serves(version):
    assert size_of({f"kubeflow.org/{version}/mpijobs": mpi()}, pod(owner="MPIJob")) == 2


def test_a_late_launcher_with_a_gpu_counts_once_it_exists():
    objects, worker = {MPI_JOBS: mpi(1, **LATE)}, pod(owner="MPIJob", phase="Running")
    assert size_of(objects, pod(owner="MPIJob")) == 2
    assert size_of(objects, worker, worker, pod(LAUNCHER, owner="Job")) == 3


def test_a_kubeflow_jobs_stated_minimum_caps_its_size():
    spec = TORCH | {"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}
    assert size_of({"kubeflow.org/v1/pytorchjobs": spec}, pod(owner="PyTorchJob")) == 3


@pytest.mark.parametrize(
    "order", [{"startupPolicy": {"startupPolicyOrder": "InOrder"}}, {}], ids=["in order", "depends on"]
)
def test_each_stage_of_a_job_set_starts_whole(order):
    def after(name):
        return None if order else [{"name": name, "status": "Ready"}]

    def of(name, **options):
        return pod(CHILD | {f"{SET}/replicatedjob-name": name}, **options)

    stages = [job(2, name="a"), job(3, 1, after("a"), "b"), job(7, 1, after("b"), "c")]
    objects = {JOB_SETS: {"replicatedJobs": stages, **order}}
    assert size_of(objects, of("a")) == 2
    assert size_of(objects, *[of("a", phase="Running")] * 2, of("b")) == 5
    assert size_of(objects, *[of("a", phase="Succeeded")] * 2, of("b")) == 3
    assert size_of(objects, of("b")) == 3  # the first stage's pods have been deleted


def test_an_exclusive_jobs_leader_never_waits_for_followers_that_wait_for_it():
    def of(index, labels=CHILD, **options):
        return pod(labels, EXCLUSIVE | {"batch.kubernetes.io/job-completion-index": str(index)}, **options)

    objects = {JOB_SETS: {"replicatedJobs": [job(2, name="w", parallelism=4)]}}
    assert size_of(objects, of(1, CHILD | {f"{SET}/job-index": "0"}), of(0)) == 0
    assert size_of(objects, of(0, phase="Running"), of(1)) == 4
    assert size_of(objects, of(1, phase="Running"), of(0)) == 2  # the leader was replaced


@pytest.mark.parametrize(
    ("spec", "annotations", "first"),
    [(lws(), {}, 4), (lws(startupPolicy="LeaderReady"), {}, 0), (lws(), {f"{LWS}/exclusive-topology": "rack"}, 0)],
)
def test_a_group_of_a_leader_worker_set(spec, annotations, first):
    def of(index, **options):
        return pod(GROUP | {f"{LWS}/worker-index": str(index)}, annotations, **options)

    objects = {"leaderworkerset.x-k8s.io/v1/leaderworkersets": spec}
    assert size_of(objects, of(0), annotations=annotations) == first
    assert size_of(objects, of(0, phase="Running"), of(1), annotations=annotations) == 4


def test_a_volcano_jobs_pod_group_does_not_wait_for_a_dependent_task():
    def of(task, **options):
        labels = {"volcano.sh/job-name": "s", "volcano.sh/task-spec": task}
        return pod(labels, {"scheduling.k8s.io/group-name": "s-uid"}, owner="Job", **options)

    objects = {
        "scheduling.volcano.sh/v1beta1/podgroups": {"minMember": 5},
        "batch.volcano.sh/v1alpha1/jobs": {"minAvailable": 5, "tasks": TASKS},
    }
    assert size_of(objects, of("a")) == 2
    assert size_of(objects, *[of("a", phase="Running")] * 2, of("b")) == 5


@pytest.mark.parametrize(("stated", "job", "size"), [(3, mpi(**LATE), 2), (6, mpi(), 5), (3, 403, 3)])
def test_a_pod_group_waits_only_for_the_gpu_pods_that_its_job_has_by_now(stated, job, size):
    assert size_of({POD_GROUPS: {"minMember": stated}, MPI_JOBS: job}, pod(IN_POD_GROUP, owner="MPIJob")) == size


@pytest.mark.parametrize(
    ("stated", "gpus", "waited", "size"),
    [(3, 2, 0, 2), (3, 3, 999, 3), (3, None, 39, 3), (3, None, 41, 2), (3, 1, 0, 3), (4, None, 999, 4)],
)
def test_a_pod_group_of_no_known_job_gives_up_on_one_late_member(stated, gpus, waited, size):
    group = {"minMember": stated, "minResources": {manifests.GPU: str(gpus)} if gpus else {"cpu": "3"}}
    assert size_of({POD_GROUPS: group}, pod(IN_POD_GROUP), pod(IN_POD_GROUP, second=10), waited=waited) == size


def test_a_pod_group_whose_launcher_is_there_goes_on_waiting_for_a_worker():
    members = [pod(IN_POD_GROUP, gpus=0), pod(IN_POD_GROUP), pod(IN_POD_GROUP)]
    assert size_of({POD_GROUPS: {"minMember": 4}}, *members, waited=999) == 3


@pytest.mark.parametrize(
    ("spec", "waited", "size"),
    [({"minMember": 1}, 0, 0), (None, 0, None), (None, 31, UNREAD_SIZE), ({"minMember": "x"}, 0, UNREAD_SIZE)],
)
def test_a_group_of_one_is_told_from_one_that_cannot_be_read(spec, waited, size):
    assert size_of({POD_GROUPS: spec}, pod(IN_POD_GROUP), waited=waited) == size
