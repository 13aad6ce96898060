"""The least number of GPU pods that a training job can start with, from its object.

A malformed object raises what it happens to trip.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from quotas.kube.formats import gang_names
from quotas.kube.formats.gang_names import LAUNCHER, LEADER, WORKER
from quotas.kube.formats.objects import PodSpec
from quotas.planner.demand import Requests

Json = Mapping[str, Any]
AsksForGpus = Callable[[Requests], object]


class Collection(NamedTuple):
    group: str
    plural: str
    versions: tuple[str, ...] = ("v1",)


COLLECTIONS = {
    gang_names.VOLCANO: Collection("scheduling.volcano.sh", "podgroups", ("v1beta1",)),
    gang_names.COSCHEDULING: Collection("scheduling.x-k8s.io", "podgroups", ("v1alpha1",)),
    **{kind: Collection("kubeflow.org", f"{kind.lower()}s") for kind in gang_names.KUBEFLOW},
    gang_names.MPI: Collection("kubeflow.org", "mpijobs", ("v2beta1", "v1")),  # of two operators
    gang_names.JOB_SET: Collection("jobset.x-k8s.io", "jobsets", ("v1alpha2",)),
    gang_names.LEADER_WORKER_SET: Collection("leaderworkerset.x-k8s.io", "leaderworkersets"),
    gang_names.RAY: Collection("ray.io", "rayclusters"),
    gang_names.VOLCANO_JOB: Collection("batch.volcano.sh", "jobs", ("v1alpha1",)),
}


class Part(NamedTuple):
    """The pods of one template."""

    name: str
    template: Json
    pods: int
    optional: int = 0  # of those, how many an elastic job can start without
    after: tuple[str, ...] = ()  # the parts that must be under way before these pods are created
    condition: str = ""  # what those must have reached

    @property
    def stage(self) -> tuple[tuple[str, ...], str]:
        """The parts of one stage are created together."""
        return self.after, self.condition

    def uses_gpus(self, asks_for_gpus: AsksForGpus) -> bool:
        spec = msgspec.convert(self.template.get("spec", {}), PodSpec)
        return bool(spec.resource_claims or asks_for_gpus(spec.requests()))


class Member(NamedTuple):
    """A pod that is live or has succeeded."""

    part: str
    uses_gpus: bool
    bound: bool
    succeeded: bool


def parts_of(kind: str, job: Json, unit: str = "") -> list[Part]:
    """`unit` is what follows the object's name in the gang's."""
    spec = job.get("spec", {})
    if kind in gang_names.KUBEFLOW:
        return _of_kubeflow(kind, spec)
    if kind == gang_names.JOB_SET:
        return _of_exclusive_job(spec, unit.partition("/")[0]) if unit else _of_job_set(spec)
    if kind == gang_names.LEADER_WORKER_SET:
        return _of_group(spec, job.get("metadata", {}).get("annotations", {}))
    return _of_ray(spec) if kind == gang_names.RAY else _of_volcano_job(spec)


def minimum(kind: str, spec: Json, asks_for_gpus: AsksForGpus) -> int:
    """Before any pod has run."""
    return needed(parts_of(kind, {"spec": spec}), (), asks_for_gpus)


def stated_minimum(spec: Json) -> int:
    """Of a Volcano Job or a Kubeflow job, or 0."""
    policy = spec.get("runPolicy", {}).get("schedulingPolicy", spec)
    return int(policy.get("minAvailable", 0))


def needed(parts: Sequence[Part], members: Sequence[Member], asks_for_gpus: AsksForGpus) -> int:
    """The GPU pods of the stages that are under way. A pod that cannot be created yet is never waited for."""
    live = Counter(member.part for member in members if not member.succeeded)
    done = Counter(member.part for member in members if member.succeeded and member.uses_gpus)
    with_gpus = [part for part in parts if part.uses_gpus(asks_for_gpus)]
    if not (under_way := {part.stage for part in parts if live[part.name]}) or not is_staged(parts):
        return max(0, sum(part.pods - part.optional for part in with_gpus if not part.after) - done.total())
    unbound = {member.part for member in members if not member.bound and not member.succeeded}

    def of(part: Part) -> int:
        pods = max(0, part.pods - part.optional - done[part.name])
        # While a replaced leader waits, the pods that its followers lack are not created.
        return pods if unbound.isdisjoint(part.after) else min(pods, live[part.name])

    return sum(of(part) for part in with_gpus if part.stage in under_way)


def is_staged(parts: Sequence[Part]) -> bool:
    return any(part.after for part in parts)


def _of_kubeflow(kind: str, spec: Json) -> list[Part]:
    parts = []
    for role, given in spec[gang_names.KUBEFLOW[kind]].items():
        name = role.lower()
        pods = given.get("replicas", 0 if (kind, name) == (gang_names.MPI, WORKER) else 1)
        least = spec.get("elasticPolicy", {}).get("minReplicas", pods) if name == WORKER else pods
        is_late = name == LAUNCHER and spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
        parts.append(Part(name, given.get("template", {}), pods, max(0, pods - least), (WORKER,) if is_late else ()))
    return parts


def _of_job_set(spec: Json) -> list[Part]:
    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    parts: list[Part] = []
    for job in spec["replicatedJobs"]:
        awaited = sorted((item.get("name", ""), item.get("status", "")) for item in job.get("dependsOn") or ())
        after = (parts[-1].name,) if in_order and parts else tuple(name for name, _ in awaited)
        child = job["template"]["spec"]
        pods = job.get("replicas", 1) * at_once(child)
        parts.append(Part(job.get("name", ""), child.get("template", {}), pods, 0, after, repr(awaited)))
    return parts


def _of_exclusive_job(spec: Json, name: str) -> list[Part]:
    child = {job["name"]: job for job in spec["replicatedJobs"]}[name]["template"]["spec"]
    return [Part(LEADER, child["template"], 1), Part(WORKER, child["template"], at_once(child) - 1, after=(LEADER,))]


def at_once(job: Json) -> int:
    parallelism = job.get("parallelism", 1)
    return int(min(parallelism, job.get("completions", parallelism)))


def _of_group(spec: Json, annotations: Json) -> list[Part]:
    group = spec["leaderWorkerTemplate"]
    are_late = spec.get("startupPolicy") == "LeaderReady" or gang_names.EXCLUSIVE_GROUPS in annotations
    return [
        Part(LEADER, group.get("leaderTemplate") or group["workerTemplate"], 1),
        Part(WORKER, group["workerTemplate"], group.get("size", 1) - 1, after=(LEADER,) if are_late else ()),
    ]


def _of_ray(spec: Json) -> list[Part]:
    parts = [Part("head", spec["headGroupSpec"].get("template", {}), 1)]
    for group in spec.get("workerGroupSpecs", ()):
        if not group.get("suspend"):
            least, hosts = group.get("minReplicas", 0), group.get("numOfHosts", 1)
            wanted = max(least, min(group.get("replicas", 0), group.get("maxReplicas", 2**31)))
            if not least and not spec.get("enableInTreeAutoscaling"):  # 0 is also what the CRD fills in
                least = wanted
            parts.append(Part(WORKER, group.get("template", {}), wanted * hosts, (wanted - least) * hosts))
    return parts


def _of_volcano_job(spec: Json) -> list[Part]:
    parts = []
    for task in spec["tasks"]:
        awaited, pods = task.get("dependsOn", {}), task.get("replicas", 0)
        after = tuple(sorted(awaited.get("name", ())))
        optional = 0 if spec.get("minAvailable") else max(0, pods - task.get("minAvailable", pods))
        condition = awaited.get("iteration", "") if len(after) > 1 else ""
        parts.append(Part(task.get("name", ""), task.get("template", {}), pods, optional, after, condition))
    return parts
