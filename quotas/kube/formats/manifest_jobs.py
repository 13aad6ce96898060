"""The pods of training jobs, with the labels by which `gang_names` knows them."""

from collections.abc import Iterator
from dataclasses import replace

from quotas.kube.formats import gang_names, gang_sizes
from quotas.kube.formats.gang_names import LABELS, LAUNCHER, LEADER, WORKER
from quotas.kube.formats.gang_sizes import Part
from quotas.kube.formats.manifest_pods import SCALES, Made, PodSet, spec_of, with_resources
from quotas.kube.formats.manifests import File, Json, Manifest

_NODE = "node"  # in a TrainJob's runtime, the Job and the container that train
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def job_labels(name: str) -> dict[str, str]:
    return {f"{prefix}{key}": name for prefix in ("", "batch.kubernetes.io/") for key in ("job-name", "controller-uid")}


def kubeflow_job(job: Manifest, spec: Json, _: File) -> Made:
    sets = []
    for part in gang_sizes.parts_of(job.kind, {"spec": spec}):
        marks = {"job-name": job.name, "replica-type": part.name}
        owners: tuple[str, ...] = (job.kind,)
        if job.kind == gang_names.MPI:
            marks |= {"job-role": part.name, "operator-name": "mpi-operator"}
            owners = ("Job", job.kind) if part.name == LAUNCHER and "v2" in job.body.get("apiVersion", "") else owners
        pods = _of_part(part, owners, {f"training.kubeflow.org/{key}": value for key, value in marks.items()})
        deadline = spec.get("runPolicy", {}).get("activeDeadlineSeconds") if owners[0] == "Job" else None
        sets.append(replace(pods, deadline=deadline))
    return Made(sets, gang_sizes.stated_minimum(spec))


def volcano_job(job: Manifest, spec: Json, _: File) -> Made:
    sets = []
    for part in gang_sizes.parts_of(gang_names.VOLCANO_JOB, {"spec": spec}):
        labels = {LABELS[gang_names.VOLCANO_JOB]: job.name, "volcano.sh/task-spec": part.name}
        inherited = {"schedulerName": "volcano"} | {
            key: spec[key] for key in ("schedulerName", "priorityClassName") if key in spec
        }
        template = {**part.template, "spec": inherited | part.template.get("spec", {})}
        sets.append(_of_part(part._replace(template=template), ("Job",), labels))
    return Made(sets, gang_sizes.stated_minimum(spec))


def ray(job: Manifest, spec: Json, _: File) -> Made:
    if job.kind == "RayJob" and "rayClusterSpec" not in spec and "clusterSelector" in spec:
        return Made([], unread="runs on a Ray cluster that exists already, and creates no GPU pods of its own")
    key = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}.get(job.kind)
    cluster, owners = (spec[key], (gang_names.RAY, job.kind)) if key else (spec, (gang_names.RAY,))
    sets = [
        _of_part(part, owners, {LABELS[gang_names.RAY]: job.name, "ray.io/node-type": part.name})
        for part in gang_sizes.parts_of(gang_names.RAY, {"spec": cluster})
    ]
    return Made(sets, notes=(SCALES,) if cluster.get("enableInTreeAutoscaling") else ())


def leader_worker_set(job: Manifest, spec: Json, _: File) -> Made:
    annotations = {key: value for key, value in job.annotations.items() if key == gang_names.EXCLUSIVE_GROUPS}
    return Made(groups(job.name, spec, annotations, ()))


def groups(name: str, spec: Json, annotations: Json, above: tuple[str, ...]) -> list[PodSet]:
    """Of a LeaderWorkerSet."""
    kind = gang_names.LEADER_WORKER_SET
    labels = {LABELS[kind]: name, gang_names.GROUP_INDEX: "0", "leaderworkerset.sigs.k8s.io/group-key": "new"}
    owners = {LEADER: ("StatefulSet", kind), WORKER: ("StatefulSet", "Pod", "StatefulSet", kind)}
    parts = gang_sizes.parts_of(kind, {"spec": spec, "metadata": {"annotations": annotations}})
    sets = (_of_part(part, (*owners[part.name], *above), labels) for part in parts)
    units, label = spec.get("replicas", 1), gang_names.GROUP_INDEX
    return [replace(pods, annotations=annotations, units=units, unit_label=label) for pods in sets]


def job_set(job: Manifest, spec: Json, _: File) -> Made:
    return Made(_of_job_set(job.name, spec, job.annotations, ()))


def train_job(job: Manifest, spec: Json, file: File) -> Made:
    """Its runtime is a JobSet's template, in which the job sets the number of nodes and their resources."""
    reference, trainer = spec["runtimeRef"], spec.get("trainer", {})
    kind, name = reference.get("kind", "ClusterTrainingRuntime"), reference["name"]
    notes, unread = [], ""
    if found := file.find(kind, name, job.namespace):
        file.charge_for(found.body)
        with found.reading():
            runtime = spec_of(found.body)
    else:
        unread = f"takes its pods from the {kind[:80]} {name[:80]}, which is not in the file. Add it after a line ---"
        notes.append(f"is judged by its own numNodes and resourcesPerNode, since its runtime {name[:80]} is not here")
        child = {"spec": {"template": {"spec": {"containers": [{"name": _NODE}]}}}}
        runtime = {"template": {"spec": {"replicatedJobs": [{"name": _NODE, "template": child}]}}}
    policy, template = runtime.get("mlPolicy", {}), runtime["template"]
    nodes = trainer.get("numNodes", policy.get("numNodes", 1))
    launcher_trains = policy.get("mpi", {}).get("runLauncherAsNode", False)
    overrides = list(_overrides(spec))
    for item in template["spec"]["replicatedJobs"]:  # `spec_of` made a copy
        child, role = item["template"]["spec"], item.get("name")
        is_trainer = item["template"].get("metadata", {}).get("labels", {}).get(_STEP) == "trainer"
        is_node = role == _NODE or (is_trainer and "mpi" not in policy)
        if is_node:
            child["parallelism"] = child["completions"] = max(1, nodes - launcher_trains)
        if "resourcesPerNode" in trainer and (is_node or is_trainer):
            _set_resources(child["template"]["spec"], trainer["resourcesPerNode"])
        file.charge_for([trainer.get("resourcesPerNode"), overrides])
        for override in overrides:
            if any(target["name"] == role for target in override.get("targetJobs", ())):
                _override(child["template"], override)
    annotations = template.get("metadata", {}).get("annotations", {}) | spec.get("annotations", {})
    return Made(_of_job_set(job.name, template["spec"], annotations, (job.kind,)), notes=tuple(notes), unread=unread)


def _overrides(spec: Json) -> Iterator[Json]:
    """Each release of Kubeflow Trainer has had another key for them."""
    yield from (*spec.get("podSpecOverrides", ()), *spec.get("podTemplateOverrides", ()))
    for patch in spec.get("runtimePatches", ()):
        for job in patch.get("trainingRuntimeSpec", {}).get("template", {}).get("spec", {}).get("replicatedJobs", ()):
            yield job.get("template", {}).get("spec", {}).get("template", {}) | {"targetJobs": [{"name": job["name"]}]}


def _set_resources(pod: Json, resources: Json) -> None:
    containers = pod["containers"]
    main: Json = next((item for item in containers if item.get("name") == _NODE), next(iter(containers), {}))
    pod["containers"] = [with_resources(item, resources) if item is main else item for item in containers]


def _override(template: Json, override: Json) -> None:
    given, pod, metadata = override.get("spec", override), template["spec"], template.get("metadata", {})
    pod |= {key: given[key] for key in ("affinity", "tolerations") if key in given}
    if "nodeSelector" in given:
        pod["nodeSelector"] = pod.get("nodeSelector", {}) | given["nodeSelector"]
    added = override.get("metadata", {})
    template["metadata"] = metadata | {
        key: metadata.get(key, {}) | added[key] for key in ("labels", "annotations") if key in added
    }


def _of_job_set(name: str, spec: Json, annotations: Json, above: tuple[str, ...]) -> list[PodSet]:
    sets, phases = [], dict[str, int]()
    for job, part in zip(spec["replicatedJobs"], gang_sizes.parts_of(gang_names.JOB_SET, {"spec": spec}), strict=True):
        awaited = job.get("dependsOn", ())
        phase = max((phases.get(it["name"], 0) + (it.get("status") == "Complete") for it in awaited), default=0)
        phases[part.name], units = phase, job.get("replicas", 1)
        own = job["template"].get("metadata", {}).get("annotations", {})
        exclusive = gang_names.exclusive_topology(own) or gang_names.exclusive_topology(annotations)
        labels = job_labels(f"{name}-{part.name}-0") | {LABELS[gang_names.JOB_SET]: name}
        labels |= {gang_names.REPLICATED_JOB: part.name, gang_names.JOB_INDEX: "0"}
        pods = replace(
            _of_part(part, ("Job", gang_names.JOB_SET, *above), labels),
            pods=part.pods // (units or 1),
            annotations={gang_names.EXCLUSIVE_JOBS: exclusive} if exclusive else {},
            units=units,
            unit_label=gang_names.JOB_INDEX,
            deadline=job["template"]["spec"].get("activeDeadlineSeconds"),
            phase=phase,
        )
        sets.append(pods)
    return sets


def _of_part(part: Part, owners: tuple[str, ...], labels: dict[str, str]) -> PodSet:
    pods = max(0, part.pods)
    return PodSet(part.template, pods, owners, part.name, labels, optional=part.optional, is_late=bool(part.after))
