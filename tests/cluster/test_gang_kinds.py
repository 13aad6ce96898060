"""Jobs with no labels of ours, on the real scheduler. The CRDs are stand-ins, and the tests play the operators."""

import pytest
import urllib3

from quotas.kube.formats.objects import VOLCANO_GATE
from quotas.planner.gate import GATE
from quotas.sandbox import manifests
from tests.cluster.harness import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
VERSIONS = {
    "TFJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "PodGroup": "scheduling.x-k8s.io/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "Job": "batch/v1",
}
SET = "jobset.sigs.k8s.io"


@pytest.fixture(scope="module", autouse=True)
def crds(plane):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    for kind in VERSIONS.keys() - {"Job"}:
        (group, version), plural = VERSIONS[kind].split("/"), f"{kind.lower()}s"
        versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
        plane.cluster.create(CRDS, {"metadata": {"name": f"{plural}.{group}", "annotations": approval}, "spec": spec})


@pytest.fixture(autouse=True)
def limit_of_two(case, portal, token):
    document = {"apiVersion": "gpuquota.io/v1", "kind": "Policy", "teams": [case.team(a100=2)]}
    url, headers = f"{portal.url}/api/v1/policy/apply/", {"Authorization": f"Bearer {token}"}
    assert urllib3.request("POST", url, json=document, headers=headers, timeout=60).status == 200
    case.add_nodes("a100-1", labels={"rack": "one"})


def create(case, kind, name, spec):
    """Returns a reference to the object."""
    identity = {"apiVersion": VERSIONS[kind], "kind": kind}
    manifest = identity | {"metadata": {"name": name, "namespace": case.name}, "spec": spec}
    made = case.plane.cluster.create(manifests.collection_path(manifest), manifest)
    return identity | {"name": name, "uid": made["metadata"]["uid"], "controller": True}


def submit(case, name, owner=None, annotations=None, **options):
    pod = case.pod(name, **options)
    pod["metadata"] |= {"ownerReferences": [owner] if owner else [], "annotations": annotations or {}}
    case.plane.add(pod)


def part(case, gpus=1, **keys):
    return {"template": {"spec": case.pod("", gpus)["spec"]}, **keys}


@pytest.mark.parametrize(("kind", "other_role"), [("TFJob", "PS"), ("MPIJob", "Launcher")])
def test_of_two_jobs_of_two_workers_one_runs_whole(case, kind, other_role):
    roles = {other_role: part(case, 0), "Worker": part(case, replicas=2)}
    spec = {f"{kind.removesuffix('Job').lower()}ReplicaSpecs": roles}
    jobs = {name: create(case, kind, name, spec) for name in ("red", "blue")}
    for name, job in jobs.items():
        submit(case, f"{name}-0", job)
    eventually(lambda: [case.recorded(f"{name}-0", "gang_size") for name in jobs], [2, 2])
    submit(case, "red-1", jobs["red"])
    case.await_bound("red-0", "red-1")
    submit(case, "blue-1", jobs["blue"])
    eventually(lambda: case.recorded("blue-1", "gang_size"), 2)
    assert set(case.bound()) == {"red-0", "red-1"}
    case.end("red-0")
    case.end("red-1")
    case.await_bound("blue-0", "blue-1")


def test_workers_do_not_wait_for_the_late_launcher_that_their_pod_group_counts(case):
    roles = {"Launcher": part(case, 0), "Worker": part(case, replicas=2)}
    job = create(case, "MPIJob", "mpi", {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles})
    create(case, "PodGroup", "mpi", {"minMember": 3})
    labels = {"scheduling.x-k8s.io/pod-group": "mpi"}
    submit(case, "worker-0", job, labels=labels)
    eventually(lambda: case.recorded("worker-0", "gang_size"), 2)
    submit(case, "worker-1", job, labels=labels)
    case.await_bound("worker-0", "worker-1")


def test_an_exclusive_job_sets_leader_is_bound_before_its_follower_exists(case):
    child = {"name": "w", "replicas": 1, "template": {"spec": part(case, parallelism=2, completions=2)}}
    create(case, "JobSet", "set", {"replicatedJobs": [child]})
    labels = {f"{SET}/jobset-name": "set", f"{SET}/replicatedjob-name": "w", f"{SET}/job-index": "0"}
    for index, bound in enumerate((["w-0"], ["w-0", "w-1"])):
        notes = {f"alpha.{SET}/exclusive-topology": "rack", "batch.kubernetes.io/job-completion-index": str(index)}
        submit(case, f"w-{index}", annotations=notes, labels=labels)
        case.await_bound(*bound)
    assert [case.recorded("w-1", column) for column in ("gang", "gang_size", "same")] == ["JobSet/set/w/0", 2, "rack"]


def test_a_jobs_deadline_is_its_pods_longest_run(case):
    submit(case, "train-0", create(case, "Job", "train", part(case, activeDeadlineSeconds=600)))
    eventually(lambda: case.recorded("train-0", "max_run_seconds"), 600)


def test_our_gate_is_lifted_before_volcanos(case):
    pod = case.pod("gated")
    pod["spec"]["schedulingGates"] = [{"name": GATE}, {"name": VOLCANO_GATE}]
    case.plane.add(pod)
    eventually(lambda: case.get("gated")["spec"]["schedulingGates"], [{"name": VOLCANO_GATE}])
