"""What the controller of each kind would make of an object."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from quotas.kube.formats import gang_names, gang_sizes
from quotas.kube.formats import manifest_jobs as jobs
from quotas.kube.formats import manifest_services as services
from quotas.kube.formats.manifest_pods import SCALES, Made, PodSet, spec_of
from quotas.kube.formats.manifests import ABOUT_THE_OBJECT, File, Json, Manifest, whole_number

_Controller = Callable[[Manifest, Json, File], Made]

# Kinds that make no pods themselves, though some hold a template or name GPUs.
_PASSIVE = frozenset(
    {"Service", "ConfigMap", "Secret", "Namespace", "ServiceAccount", "PersistentVolume", "PersistentVolumeClaim"}
    | {"ResourceQuota", "LimitRange", "Endpoints", "PodTemplate", "Node", "HorizontalPodAutoscaler", "List"}
    | {"PodDisruptionBudget", "PodGroup", "Queue", "ClusterQueue", "LocalQueue", "ResourceFlavor", "Route"}
    | {"TrainingRuntime", "ClusterTrainingRuntime", "ServingRuntime", "ClusterServingRuntime"}
    | {"LLMInferenceServiceConfig", "ComputeDomain"}
    | {"ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "PriorityClass", "ServiceMonitor", "PodMonitor"}
)
_PASSIVE_GROUPS = tuple(
    f"{name}.k8s.io" for name in ("rbac.authorization", "networking", "storage", "apiextensions", "node")
)


def made_by(item: Manifest, file: File) -> Made | None:
    """None for an object that is known to make no pods. Call it within `item.reading()`."""
    if not item.kind:
        return Made([], unread="has no kind, so it is no Kubernetes object")
    kind = _SPELLED.get(item.kind.lower(), "")
    controller = next((it for group, it in _CONTROLLERS.get(kind, ()) if item.group in (None, group)), None)
    if kind == "Job" and item.group is None and "tasks" in item.body.get("spec", ()):
        controller = jobs.volcano_job
    if kind == "Service" and not item.group:
        return None
    if controller is None:
        return None if item.kind in _PASSIVE or (item.group or "").endswith(_PASSIVE_GROUPS) else _unknown(item)
    spec = spec_of(item.body)
    made = controller(replace(item, kind=kind), spec, file)
    if spec.get("suspend") or spec.get("runPolicy", {}).get("suspend"):
        return replace(made, notes=(*made.notes, "is suspended, and is judged as if it were resumed now"))
    return made


def _pod(item: Manifest, spec: Json, _: File) -> Made:
    return Made([PodSet(item.body, 1)])


def _replicated(item: Manifest, spec: Json, file: File) -> Made:
    kind, replicas, notes = item.kind, spec.get("replicas", 1), []
    for scaler in file.of_kind("HorizontalPodAutoscaler"):
        with scaler.reading():
            target = scaler.body["spec"]["scaleTargetRef"]
            if (target["kind"], target["name"]) == (kind, item.name) and scaler.namespace in ("", item.namespace):
                replicas = max(replicas, whole_number(scaler.body["spec"].get("minReplicas", "1"), "minReplicas"))
                notes.append(SCALES)
    in_order = kind == "StatefulSet" and spec.get("podManagementPolicy") != "Parallel"
    owners = services.DEPLOYMENT if kind == "Deployment" else (kind,)
    return Made([PodSet(spec["template"], replicas, owners, one_by_one=in_order)], notes=tuple(notes))


def _job(item: Manifest, spec: Json, _: File, above: tuple[str, ...] = ()) -> Made:
    pods, deadline = gang_sizes.at_once(spec), spec.get("activeDeadlineSeconds")
    return Made([PodSet(spec["template"], pods, ("Job", *above), labels=jobs.job_labels(item.name), deadline=deadline)])


def _cron_job(item: Manifest, spec: Json, file: File) -> Made:
    made = _job(item, spec["jobTemplate"]["spec"], file, ("CronJob",))
    return replace(made, notes=("is judged as if one run began now",))


def _unknown(item: Manifest) -> Made:
    sets = [PodSet(template, pods, (item.kind,), role) for template, pods, role in _templates(item.body, 1, "")]
    if not sets:
        return Made([], unread="is of a kind that the portal does not know, and holds no pod template")
    if item.group == "argoproj.io" and "Workflow" in item.kind:
        sets = [replace(pods, phase=position) for position, pods in enumerate(sets)]
    note = "is of a kind that the portal does not know. Each pod template in it counts once, or by the replicas near it"
    unread = "is of a kind that the portal does not know. Its pod templates name no GPUs, but its operator may add some"
    return Made(sets, notes=(note,), unread=unread)


def _templates(value: Any, pods: int, role: str) -> Iterator[tuple[Json, int, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _templates(item, pods, role)
    if not isinstance(value, dict):
        return
    counts = (value.get(key) for key in ("replicas", "parallelism", "minReplicas"))
    is_steps = "templates" in value or "steps" in value  # there, parallelism is only a cap
    stated = next((int(it) for it in counts if isinstance(it, str) and it.isdecimal() and len(it) < 10), None)
    pods = pods if stated is None or is_steps else stated
    role = value["name"] if isinstance(value.get("name"), str) else role
    single: Json = next((value[key] for key in ("container", "script") if isinstance(value.get(key), dict)), {})
    if _has_containers(value.get("spec")) and "replicas" not in value["spec"]:
        yield value, pods, role
    elif _has_containers(value):
        yield {"spec": value}, pods, role
    elif "image" in single or "resources" in single:
        yield {"metadata": value.get("metadata", {}), "spec": value | {"containers": [single]}}, pods, role
    else:
        for key, item in value.items():
            if key not in ABOUT_THE_OBJECT:
                yield from _templates(item, pods, role)


def _has_containers(value: Any) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return bool(containers) and isinstance(containers, list) and all(isinstance(it, dict) for it in containers)


# Each kind with the API groups that have it.
_CONTROLLERS: dict[str, list[tuple[str, _Controller]]] = {
    "Pod": [("", _pod)],
    "ReplicationController": [("", _replicated)],
    **{kind: [("apps", _replicated)] for kind in ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")},
    "Job": [("batch", _job), ("batch.volcano.sh", jobs.volcano_job)],
    "CronJob": [("batch", _cron_job)],
    **{kind: [("kubeflow.org", jobs.kubeflow_job)] for kind in gang_names.KUBEFLOW},
    "TrainJob": [("trainer.kubeflow.org", jobs.train_job)],
    "JobSet": [("jobset.x-k8s.io", jobs.job_set)],
    "LeaderWorkerSet": [("leaderworkerset.x-k8s.io", jobs.leader_worker_set)],
    **{kind: [("ray.io", jobs.ray)] for kind in ("RayCluster", "RayJob", "RayService")},
    "Notebook": [("kubeflow.org", services.notebook)],
    "InferenceService": [(f"serving.{name}", services.inference_service) for name in ("kserve.io", "kubeflow.org")],
    "LLMInferenceService": [("serving.kserve.io", services.llm_inference_service)],
    **{kind: [("serving.knative.dev", services.knative_service)] for kind in ("Service", "Configuration")},
}
_SPELLED = {kind.lower(): kind for kind in _CONTROLLERS}
