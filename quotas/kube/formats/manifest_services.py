"""The pods of KServe, Knative and notebooks."""

from dataclasses import replace
from typing import Any

from quotas.kube.formats.manifest_jobs import groups
from quotas.kube.formats.manifest_pods import SCALES, Made, PodSet, spec_of, typed, with_resources
from quotas.kube.formats.manifests import File, Json, Manifest, is_true, whole_number
from quotas.planner.demand import is_extended
from quotas.planner.resources import built_in

DEPLOYMENT = ("ReplicaSet", "Deployment")

_KNATIVE = (*DEPLOYMENT, "Revision", "Configuration", "Service")
_FRAMEWORKS = (
    *("model", "huggingface", "triton", "pytorch", "tensorflow", "onnx", "sklearn", "xgboost", "lightgbm", "paddle"),
    *("pmml", "art", "alibi"),
)
_MAIN = "kserve-container"
_BACKEND = "multinode/executor-backend"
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
    return Made([PodSet(spec["template"], max(scale("min", 0), scale("initial", 1)), owners)], notes=(SCALES,))


def inference_service(item: Manifest, spec: Json, file: File) -> Made:
    mode = item.annotations.get("serving.kserve.io/deploymentMode")
    is_plain = mode in ("RawDeployment", "Standard") or "workerSpec" in spec["predictor"]
    owners = (*(DEPLOYMENT if is_plain else _KNATIVE), item.kind)
    sets, notes, unread = [], [], ""
    for role in ("predictor", *(role for role in ("transformer", "explainer") if role in spec)):
        component = spec[role]
        model = next((component[key] for key in _FRAMEWORKS if key in component), None)
        runtime = _runtime(file, model, item.namespace) if model else {}
        if model is not None and not runtime:
            unread = "names no GPUs itself, but may get them from its serving runtime, which is not in the file"
        pod, replicas = _merged(runtime, component, model), component.get("minReplicas", 1)
        metadata = {
            "labels": item.labels | component.get("labels", {}) | {"serving.kserve.io/inferenceservice": item.name},
            "annotations": item.annotations | component.get("annotations", {}),
        }
        if "workerSpec" in component:
            worker = _merged(typed(runtime.get("workerSpec", {})), component["workerSpec"], None)
            pod, worker, workers = _on_several_nodes(pod, worker, runtime.get("annotations", {}).get(_BACKEND) == "mp")
            sets.append(PodSet({"metadata": metadata, "spec": worker}, workers, owners, "worker", units=replicas))
            notes.append("spans nodes: pipelineParallelSize times tensorParallelSize GPUs, in pods that start singly")
        sets.append(PodSet({"metadata": metadata, "spec": pod}, replicas, owners, role))
        if component.get("maxReplicas", 0) > max(replicas, 1):
            notes.append(SCALES)
    return Made(sets, notes=tuple(notes), unread=unread)


def llm_inference_service(item: Manifest, spec: Json, file: File) -> Made:
    """Its own spec lies over those of its `baseRefs`. With a `worker`, each replica is a LeaderWorkerSet's group."""
    merged: Json = {}
    missing = []
    for name in (reference["name"] for reference in spec.get("baseRefs", ())):
        if base := file.find("LLMInferenceServiceConfig", name, item.namespace):
            file.charge_for([merged, base.body])
            with base.reading():
                merged = _laid_over(merged, spec_of(base.body))
        else:
            missing.append(f"builds on the LLMInferenceServiceConfig {name[:80]}, which is not in the file")
    merged, sets = _laid_over(merged, spec), []
    for role, part in (("main", merged), ("prefill", merged.get("prefill", {}))):
        replicas, sizes = part.get("replicas", 1), part.get("parallelism", {})
        if "worker" in part:
            by_data = max(1, sizes.get("data", 1) // (sizes.get("dataLocal") or 1))
            group = {
                "size": by_data if sizes.keys() & {"data", "dataLocal"} else sizes.get("pipeline", 1),
                "leaderTemplate": {"spec": part.get("template", part["worker"])},
                "workerTemplate": {"spec": part["worker"]},
            }
            of_group = groups(
                f"{item.name}-{role}", {"replicas": replicas, "leaderWorkerTemplate": group}, {}, (item.kind,)
            )
            sets += [replace(pods, role=f"{role}-{pods.role}") for pods in of_group]
        elif "template" in part:
            pod = {"containers": [{"name": "main"}]} | part["template"]
            sets.append(PodSet({"spec": pod}, replicas, (*DEPLOYMENT, item.kind), role))
    unread = missing[0] if missing else "names no GPUs itself, but may get them from KServe's presets"
    return Made(sets, notes=tuple(missing), unread=unread)


def _laid_over(below: Any, above: Any) -> Any:
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    merged = below | {key: _laid_over(below.get(key), value) for key, value in above.items()}
    if "containers" in below and "containers" in above:
        under, over = ({it.get("name"): it for it in part["containers"]} for part in (below, above))
        merged["containers"] = list(_laid_over(under, over).values())
    return merged


def _runtime(file: File, model: Json, namespace: str) -> Json:
    """The spec of the one that the model names, or else of the first that offers itself for its format."""
    wanted = model.get("modelFormat", {}).get("name")
    for runtime in (*file.of_kind("ServingRuntime"), *file.of_kind("ClusterServingRuntime")):
        spec: Json = runtime.body.get("spec", {})
        if "runtime" in model:
            fits = runtime.name == model["runtime"]
        else:
            file.charge_for(formats := spec.get("supportedModelFormats", []))
            fits = any(it.get("name") == wanted and is_true(it.get("autoSelect")) for it in formats)
        if fits and (not namespace or runtime.namespace in ("", namespace)):
            file.charge_for(spec)
            return spec
    return {}


def _merged(runtime: Json, component: Json, model: Json | None) -> Json:
    """A component is a pod's spec, laid over its runtime's. Containers are matched by name."""
    own: list[Json] = [*([model | {"name": _MAIN}] if model is not None else []), *component.get("containers", ())]
    containers: dict[object, Json] = {}
    for position, container in enumerate([*runtime.get("containers", ()), *own]):
        key = container.get("name", position)
        containers[key] = with_resources(containers.get(key, container), container.get("resources", {}))
    selector = runtime.get("nodeSelector", {}) | component.get("nodeSelector", {})
    return runtime | component | {"containers": list(containers.values()), "nodeSelector": selector}


def _on_several_nodes(head: Json, worker: Json, is_even: bool) -> tuple[Json, Json, int]:
    """The two specs with the GPUs that KServe shares out among them, and the number of workers."""
    tensor = worker.get("tensorParallelSize", 1) or 1
    total = tensor * (worker.get("pipelineParallelSize", 1) or 1)
    of_head, of_worker = (tensor, tensor) if is_even else (_gpus(head)[1], _gpus(worker)[1])
    if of_worker:
        workers = 0 if of_head >= total else (total - 1) // of_worker
        of_head = of_head if workers and of_head else total - workers * of_worker
    else:
        of_head, of_worker = of_head or 1, 1
        workers = max(0, total - of_head)
    return _with_gpus(head, of_head), _with_gpus(worker, of_worker), workers


def _gpus(pod: Json) -> tuple[str, int]:
    """Of its first container."""
    given = (it["resources"]["limits"] | it["resources"]["requests"] for it in pod["containers"][:1])
    found = ((name, units) for part in given for name, units in part.items() if _is_gpu(name))
    name, units = next(found, (_GPU, "0"))
    return name, whole_number(units, name[:80])


def _is_gpu(resource: str) -> bool:
    return is_extended(resource) and built_in(resource[:320]) is not None


def _with_gpus(pod: Json, count: int) -> Json:
    first, *others = pod["containers"] or [{}]
    gpus = {_gpus(pod)[0]: str(count)}
    return pod | {"containers": [with_resources(first, {"requests": gpus, "limits": gpus}), *others]}
