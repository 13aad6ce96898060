"""The pods of KServe, Knative and notebooks."""

from quotas.kube.formats.manifest_pods import Made, PodSet
from quotas.kube.formats.manifests import File, Json, Manifest, whole_number

DEPLOYMENT = ("ReplicaSet", "Deployment")

_KNATIVE = (*DEPLOYMENT, "Revision", "Configuration", "Service")
_FRAMEWORKS = (
    *("model", "huggingface", "triton", "pytorch", "tensorflow", "onnx", "sklearn", "xgboost", "lightgbm", "paddle"),
    *("pmml", "art", "alibi"),
)
_MAIN = "kserve-container"
_GPU = "nvidia.com/gpu"  # which KServe gives the pods of a model on several nodes, unless they name another


def notebook(item: Manifest, spec: Json, _: File) -> Made:
    pods = 0 if "kubeflow-resource-stopped" in item.annotations else 1
    return Made([PodSet(spec["template"], pods, ("StatefulSet", item.kind))])


def knative_service(item: Manifest, spec: Json, _: File) -> Made:
    annotations = spec["template"].get("metadata", {}).get("annotations", {})

    def scale(word: str, default: int) -> int:
        keys = (f"autoscaling.knative.dev/{word}{end}" for end in ("-scale", "Scale"))
        return next((whole_number(annotations[key], key) for key in keys if key in annotations), default)

    owners = _KNATIVE if item.kind == "Service" else _KNATIVE[:-1]
    notes = ("scales with its load. Only the pods that it starts with are judged",)
    return Made([PodSet(spec["template"], max(scale("min", 0), scale("initial", 1)), owners)], notes=notes)


def inference_service(item: Manifest, spec: Json, file: File) -> Made:
    is_plain = item.annotations.get("serving.kserve.io/deploymentMode") in ("RawDeployment", "Standard")
    owners = (*(DEPLOYMENT if is_plain else _KNATIVE), item.kind)
    sets, notes, unread = [], [], ""
    for role in ("predictor", *(role for role in ("transformer", "explainer") if role in spec)):
        component = spec[role]
        model = next((component[key] for key in _FRAMEWORKS if key in component), None)
        runtime = _runtime(file, model.get("runtime", ""), item.namespace) if model else {}
        if model is not None and not runtime:
            unread = "names no GPUs itself, but may get them from its serving runtime, which is not in the file"
        pod, replicas = _merged(runtime, component, model), component.get("minReplicas", 1)
        metadata = {
            "labels": item.labels | component.get("labels", {}) | {"serving.kserve.io/inferenceservice": item.name},
            "annotations": item.annotations | component.get("annotations", {}),
        }
        if "workerSpec" in component:
            worker = _merged(runtime.get("workerSpec", {}), component["workerSpec"], None)
            pod, worker, workers = _on_several_nodes(pod, worker, component["workerSpec"])
            sets.append(PodSet({"metadata": metadata, "spec": worker}, workers, owners, "worker", units=replicas))
            notes.append("spans nodes: pipelineParallelSize times tensorParallelSize GPUs, in pods that start singly")
        sets.append(PodSet({"metadata": metadata, "spec": pod}, replicas, owners, role))
        if component.get("maxReplicas", 0) > max(replicas, 1):
            notes.append("scales with its load. Only the pods that it starts with are judged")
    return Made(sets, notes=tuple(notes), unread=unread)


def _runtime(file: File, name: str, namespace: str) -> Json:
    found = name and (file.find("ServingRuntime", name, namespace) or file.find("ClusterServingRuntime", name))
    spec: Json = found.body.get("spec", {}) if found else {}
    file.charge_for(spec)
    return spec


def _merged(runtime: Json, component: Json, model: Json | None) -> Json:
    """A component is a pod's spec, laid over its runtime's. Containers are matched by name."""
    own = [*([model | {"name": _MAIN}] if model is not None else []), *component.get("containers", ())]
    containers: dict[object, Json] = {}
    for position, container in enumerate([*runtime.get("containers", ()), *own]):
        key = container.get("name", position)
        below, above = containers.get(key, {}).get("resources", {}), container.get("resources", {})
        resources = {part: below.get(part, {}) | above.get(part, {}) for part in ("requests", "limits")}
        containers[key] = container | {"resources": resources}
    selector = runtime.get("nodeSelector", {}) | component.get("nodeSelector", {})
    return runtime | component | {"containers": list(containers.values()), "nodeSelector": selector}


def _on_several_nodes(head: Json, worker: Json, sizes: Json) -> tuple[Json, Json, int]:
    """The two specs, each with GPUs, and the number of workers."""
    tensor = sizes.get("tensorParallelSize", 1)
    specs, counts = [], []
    for pod in (head, worker):
        limits = (pair for item in pod["containers"] for pair in item["resources"]["limits"].items())
        count = sum(whole_number(units, name[:80]) for name, units in limits if name.endswith("/gpu"))
        added = [] if count else [{"resources": {"limits": {_GPU: str(tensor)}}}]
        specs.append(pod | {"containers": [*pod["containers"], *added]})
        counts.append(count or tensor or 1)
    lacking = max(0, sizes.get("pipelineParallelSize", 2) * tensor - counts[0])
    return specs[0], specs[1], -(-lacking // counts[1])
