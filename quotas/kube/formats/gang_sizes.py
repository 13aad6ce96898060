"""The least number of GPU pods that a training job can start with, from its object."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from quotas.kube.formats import gang_names
from quotas.kube.formats.objects import PodSpec
from quotas.planner.demand import Requests

Json = Mapping[str, Any]
AsksForGpus = Callable[[Requests], object]

COLLECTIONS = {
    gang_names.VOLCANO: ("scheduling.volcano.sh/v1beta1", "podgroups"),
    gang_names.COSCHEDULING: ("scheduling.x-k8s.io/v1alpha1", "podgroups"),
    gang_names.PYTORCH: ("kubeflow.org/v1", "pytorchjobs"),
    gang_names.JOB_SET: ("jobset.x-k8s.io/v1alpha2", "jobsets"),
    gang_names.RAY: ("ray.io/v1", "rayclusters"),
}
COUNTS_OTHER_PODS = (gang_names.OWN, gang_names.VOLCANO, gang_names.COSCHEDULING)


def minimum(kind: str, spec: Json, asks_for_gpus: AsksForGpus) -> int:
    """A PodGroup's number includes its pods without GPUs. A malformed object raises what it happens to trip."""

    def with_gpus(part: Json, pods: int) -> int:
        template = msgspec.convert(part.get("template", {}).get("spec", {}), PodSpec)
        return pods if template.resource_claims or asks_for_gpus(template.requests()) else 0

    if kind == gang_names.PYTORCH:
        roles = spec["pytorchReplicaSpecs"]
        counts = {role.lower(): part.get("replicas", 1) for role, part in roles.items()}
        counts["worker"] = min(counts.get("worker", 0), spec.get("elasticPolicy", {}).get("minReplicas", 2**31))
        return sum(with_gpus(part, counts[role.lower()]) for role, part in roles.items())
    if kind == gang_names.JOB_SET:
        # A job that starts only after another is not waited for, as it never would be created.
        in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
        jobs = [job for job in spec["replicatedJobs"][: 1 if in_order else None] if not job.get("dependsOn")]
        return sum(
            with_gpus(job["template"]["spec"], job.get("replicas", 1) * _at_once(job["template"]["spec"]))
            for job in jobs
        )
    if kind == gang_names.RAY:
        groups = [group for group in spec.get("workerGroupSpecs", ()) if not group.get("suspend")]
        workers = (with_gpus(group, group.get("minReplicas", 0) * group.get("numOfHosts", 1)) for group in groups)
        return with_gpus(spec["headGroupSpec"], 1) + sum(workers)
    return int(spec.get("minMember", 1))


def _at_once(job: Json) -> int:
    parallelism = job.get("parallelism", 1)
    return int(min(parallelism, job.get("completions", parallelism)))
