"""How a pod says which gang it belongs to, and which part of its job it is."""

import re
from collections.abc import Mapping

from quotas.planner.gangs import MAX_SIZE

Texts = Mapping[str, str]

GANG = "gpuquota.io/gang"
GANG_SIZE = "gpuquota.io/gang-size"
UNREAD_SIZE = 1  # stands for a size that could not be read. A gang that truly needs no second pod has 0

OWN = "Gang"
VOLCANO = "PodGroup.volcano"
COSCHEDULING = "PodGroup"
VOLCANO_JOB = "Job.volcano"
JOB_SET = "JobSet"
LEADER_WORKER_SET = "LeaderWorkerSet"
RAY = "RayCluster"
MPI = "MPIJob"
POD_GROUPS = (VOLCANO, COSCHEDULING)
# Each with the key of its roles.
KUBEFLOW = {
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    MPI: "mpiReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "JAXJob": "jaxReplicaSpecs",
    "MXJob": "mxReplicaSpecs",
}

VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
LABELS = {
    OWN: GANG,
    COSCHEDULING: "scheduling.x-k8s.io/pod-group",
    JOB_SET: "jobset.sigs.k8s.io/jobset-name",
    LEADER_WORKER_SET: "leaderworkerset.sigs.k8s.io/name",
    RAY: "ray.io/cluster",
    VOLCANO_JOB: "volcano.sh/job-name",
}
LEADER, WORKER, LAUNCHER = "leader", "worker", "launcher"

EXCLUSIVE_GROUPS = "leaderworkerset.sigs.k8s.io/exclusive-topology"
EXCLUSIVE_JOBS = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_NODES_ARE_LABELLED = "alpha.jobset.sigs.k8s.io/node-selector"  # then no pod waits for its leader
REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"

_OF_ONE_JOB = frozenset(
    {"jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/job-global-index", JOB_INDEX}
    | {f"{prefix}{name}" for prefix in ("", "batch.kubernetes.io/") for name in ("job-name", "controller-uid")}
)
_OF_ONE_GROUP = frozenset({"leaderworkerset.sigs.k8s.io/group-key", GROUP_INDEX})
_OF_ONE_SUBGROUP = frozenset({"leaderworkerset.sigs.k8s.io/subgroup-key", "leaderworkerset.sigs.k8s.io/subgroup-index"})


def gang_of(labels: Texts, annotations: Texts, owner_kind: str, owner_name: str) -> tuple[str, int | None]:
    """Kind/name, and the size if the pod gives it. A group that someone stated outranks the pod's job.

    A PodGroup does not outrank a job with exclusive topology, whose units each start by themselves.
    """
    size = labels.get(GANG_SIZE) or annotations.get(GANG_SIZE, "")
    if labels.get(GANG) and re.fullmatch("[0-9]{1,9}", size):
        return f"{OWN}/{labels[GANG]}", min(int(size), MAX_SIZE)
    if not exclusive_topology(annotations):
        if name := annotations.get(VOLCANO_ANNOTATION):
            return f"{VOLCANO}/{name}", None
        if name := labels.get(LABELS[COSCHEDULING]):
            return f"{COSCHEDULING}/{name}", None
    return job_of(labels, annotations, owner_kind, owner_name), None


def job_of(labels: Texts, annotations: Texts, owner_kind: str, owner_name: str) -> str:
    """The gang by the pod's operator alone. Where one object makes several gangs, more follows its name."""
    if name := labels.get(LABELS[JOB_SET]):
        if exclusive_topology(annotations):
            return f"{JOB_SET}/{name}/{labels.get(REPLICATED_JOB, '')}/{labels.get(JOB_INDEX, '0')}"
        return f"{JOB_SET}/{name}"
    if name := labels.get(LABELS[RAY]):
        return f"{RAY}/{name}"
    if owner_kind in KUBEFLOW:
        return f"{owner_kind}/{owner_name}"
    if (name := labels.get(LABELS[LEADER_WORKER_SET])) and GROUP_INDEX in labels:
        return f"{LEADER_WORKER_SET}/{name}/{labels[GROUP_INDEX]}"
    if name := labels.get(LABELS[VOLCANO_JOB]):
        return f"{VOLCANO_JOB}/{name}"
    name = labels.get("training.kubeflow.org/job-name")
    if name and labels.get("training.kubeflow.org/operator-name") == "mpi-operator":  # a Job owns the launcher
        return f"{MPI}/{name}"
    return ""


def exclusive_topology(annotations: Texts) -> str:
    """The node label, if the operator creates the other pods of a unit only once its leader has a node."""
    of_jobs = "" if _NODES_ARE_LABELLED in annotations else annotations.get(EXCLUSIVE_JOBS, "")
    return of_jobs or annotations.get(EXCLUSIVE_GROUPS, "")


def part_of(kind: str, labels: Texts, annotations: Texts) -> str:
    """As `gang_sizes` names it, for the kinds that can create pods in stages."""
    if kind == JOB_SET and exclusive_topology(annotations):
        return LEADER if annotations.get("batch.kubernetes.io/job-completion-index") == "0" else WORKER
    if kind == JOB_SET:
        return labels.get(REPLICATED_JOB, "")
    if kind == LEADER_WORKER_SET:
        return LEADER if labels.get("leaderworkerset.sigs.k8s.io/worker-index") == "0" else WORKER
    if kind == MPI:
        return LAUNCHER if labels.get("training.kubeflow.org/job-role") == LAUNCHER else WORKER
    return labels.get("volcano.sh/task-spec", "")


def dividing_labels(gang: str, labels: Texts) -> frozenset[str]:
    """Labels whose values differ within the gang. An affinity that selects by one binds only some of its members."""
    if LABELS[LEADER_WORKER_SET] in labels:
        return _OF_ONE_SUBGROUP | _OF_ONE_GROUP if gang.startswith(f"{OWN}/") else _OF_ONE_SUBGROUP
    is_one_job = gang.startswith(f"{JOB_SET}/") and gang.count("/") > 1
    return _OF_ONE_JOB if LABELS[JOB_SET] in labels and not is_one_job else frozenset()
