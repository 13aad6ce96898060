"""Telling people when pods that seem to work together are admitted one by one."""

from quotas.kube.formats import gang_names
from quotas.ledger.models.workloads import State, Workload

REPLICAS = ("Deployment", "ReplicaSet", "ReplicationController", "DaemonSet")  # each of their pods works alone
NO_JOB = ("Pod", "Node")  # the kinds of a bare pod, and of a static pod's owner

_LABELS = f"the labels {gang_names.GANG}: NAME and {gang_names.GANG_SIZE}"


def gang_note(pod: Workload) -> str:
    """Empty unless the pod is one of several that are no gang, or its gang's size could not be read."""
    if pod.state == State.ENDED:
        return ""
    if pod.gang:
        is_unread = pod.gang_size == gang_names.UNREAD_SIZE and not pod.gang.startswith(f"{gang_names.OWN}/")
        return _of_unread(pod.gang) if is_unread and pod.owner_kind not in REPLICAS else ""
    if pod.owner_kind in REPLICAS + NO_JOB:
        return ""
    owner = {"namespace": pod.namespace, "owner_kind": pod.owner_kind, "owner_name": pod.owner_name}
    if (pods := Workload.objects.live().filter(**owner, deadline=None).count()) < 2:
        return ""
    in_order = " It also needs podManagementPolicy: Parallel." if pod.owner_kind == "StatefulSet" else ""
    return (
        f"The {pods} GPU pods of {pod.owner_kind} {pod.owner_name} are not recognised as a gang, so some may start "
        f'while others wait. If they must start together, give its pod template {_LABELS}: "{pods}".{in_order}'
    )


def _of_unread(gang: str) -> str:
    return (
        f"The size of the gang {gang} could not be read, so some of its pods may start while others wait. "
        "Check that the object exists and that the portal may list it (gpuquota doctor), "
        f'or give the pods {_LABELS}: "N".'
    )
