"""What else in a pod template decides whether it starts, beside what the planner judges."""

from collections.abc import Iterable, Iterator

from quotas.kube.formats import gang_names, wishes
from quotas.kube.formats.manifest_pods import PodSet
from quotas.kube.formats.manifests import Manifest
from quotas.kube.formats.objects import PodObject
from quotas.planner.demand import Pod

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OF_PODS = (gang_names.GANG, wishes.SAME[0], wishes.PREFER_SAME[0], wishes.MAX_RUN_SECONDS)


def notes_on(item: Manifest, pods: PodSet, given: PodObject, pod: Pod, other_resources: Iterable[str]) -> Iterator[str]:
    """Each follows the object's name."""
    for resource in pods.refused_resources():
        rule = "a whole number under limits, and the same under requests if it is there"
        yield f"will have its pods refused by Kubernetes: {resource[:80]} needs {rule}"
    affinity, spread = pods.spec.get("affinity", {}), pods.spec.get("topologySpreadConstraints", ())
    terms = sum(len(affinity.get(key, {}).get(_REQUIRED, ())) for key in ("podAffinity", "podAntiAffinity"))
    left = {
        "volumes": any(it.persistent_volume_claim or it.ephemeral for it in given.spec.volumes or ()),
        "pod affinity": terms > (bool(pod.same) + bool(pod.apart) if pod.gang else 0),
        "host ports": given.spec.has_host_port(),
        "topology spread": any(it.get("whenUnsatisfiable") == "DoNotSchedule" for it in spread),
    }
    if names := [*(name for name, applies in left.items() if applies), *(name[:80] for name in other_resources)]:
        yield f"also depends on what only the scheduler judges: {', '.join(names[:8])}"
    if given.spec.scheduling_gates or "kueue.x-k8s.io/queue-name" in item.labels:
        yield "may be held back by Kueue or by a scheduling gate of its own, which is not judged"
    if pod.node:
        yield "names its node, so it cannot wait: it starts at once or is refused"
    annotations = given.metadata.annotations or {}
    for warning in wishes.ignored(annotations):
        yield f"has a faulty annotation. {warning}"
    for key in _OF_PODS:
        if (key in item.annotations or key in item.labels) and key not in annotations and key not in pod.labels:
            yield f"has {key} on its own metadata, where it does nothing. Put it on the pod template"
    if gang_names.GANG in pod.labels and pod.gang_size is None:
        yield f"has the label {gang_names.GANG}, which is ignored without a whole number in {gang_names.GANG_SIZE}"
