"""How a pod says which gang it belongs to."""

import re
from collections.abc import Mapping

from quotas.planner.gangs import MAX_SIZE

GANG = "gpuquota.io/gang"
GANG_SIZE = "gpuquota.io/gang-size"

OWN = "Gang"
VOLCANO = "PodGroup.volcano"
COSCHEDULING = "PodGroup"
PYTORCH = "PyTorchJob"
JOB_SET = "JobSet"
RAY = "RayCluster"

VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
LABELS = {
    OWN: GANG,
    COSCHEDULING: "scheduling.x-k8s.io/pod-group",
    JOB_SET: "jobset.sigs.k8s.io/jobset-name",
    RAY: "ray.io/cluster",
}


def gang_of(
    labels: Mapping[str, str], annotations: Mapping[str, str], owner_kind: str, owner_name: str
) -> tuple[str, int | None]:
    """Kind/name, and the size if the pod gives it. A group that someone stated outranks the pod's owner."""
    size = labels.get(GANG_SIZE) or annotations.get(GANG_SIZE, "")
    if labels.get(GANG) and re.fullmatch("[0-9]{1,9}", size):
        return f"{OWN}/{labels[GANG]}", min(int(size), MAX_SIZE)
    names = {
        VOLCANO: annotations.get(VOLCANO_ANNOTATION),
        **{kind: labels.get(label) for kind, label in LABELS.items() if kind != OWN},
        PYTORCH: owner_name if owner_kind == PYTORCH else "",
    }
    return next((f"{kind}/{name}" for kind, name in names.items() if name), ""), None
