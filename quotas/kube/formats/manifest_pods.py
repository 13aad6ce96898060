"""The pods that an object of a file would have, before any controller has made them."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from quotas.kube.formats import gang_names
from quotas.kube.formats.manifests import Json, is_true, whole_number
from quotas.kube.formats.objects import PodObject
from quotas.kube.formats.wire import storable
from quotas.planner.amounts import parse_quantity
from quotas.planner.demand import Pod, is_extended

SCALES = "scales with its load. Only the pods that it starts with are judged"

_COUNTS = frozenset(
    {"replicas", "minReplicas", "maxReplicas", "parallelism", "completions", "numOfHosts", "numNodes"}
    | {"minAvailable", "minMember", "activeDeadlineSeconds", "pipelineParallelSize", "tensorParallelSize"}
)
_COUNTS_WITHIN = {"leaderWorkerTemplate": ("size",), "parallelism": ("data", "dataLocal", "pipeline")}
_SWITCHES = frozenset({"suspend", "enableInTreeAutoscaling", "runLauncherAsNode"})
_MAPPINGS = frozenset({"spec", "template", "jobTemplate", "leaderWorkerTemplate", "headGroupSpec", "predictor"})
_LISTS = frozenset({"tasks", "replicatedJobs", "workerGroupSpecs", "containers"})
_FREE_FORM = frozenset(
    {"metadata", "labels", "annotations", "selector", "nodeSelector", "rayStartParams", "parameters", "volumes"}
    | {"containers", "initContainers", "resources", "volumeClaimTemplates", "env"}
)


@dataclass(frozen=True)
class PodSet:
    """Pods of one template."""

    template: Mapping[str, Any]
    pods: int  # in each unit
    owners: tuple[str, ...] = ()  # their kinds, from the pod's controller upwards
    role: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)  # this and the next as the controller adds them
    annotations: Mapping[str, str] = field(default_factory=dict)
    optional: int = 0  # how many of them an elastic job can start without
    units: int = 1  # such as the groups of a LeaderWorkerSet, which may each be a gang
    unit_label: str = ""  # holds the unit's number
    deadline: int | None = None  # of their Job
    is_late: bool = False  # they are created once others of the object are under way
    phase: int = 0  # pods of different phases do not run at the same time
    one_by_one: bool = False  # each is created once the one before is ready

    @property
    def spec(self) -> Json:
        spec: Json = self.template.get("spec", {})
        return spec

    def pod(self, name: str, namespace: str) -> tuple[PodObject, Pod]:
        """The first, as the API server would send it and as the portal reads it. `name` is the object's."""
        if not self.spec.get("containers"):
            raise ValueError(f"{f'the pod template of {self.role[:80]}' if self.role else 'its pod'} has no containers")
        given = self.template.get("metadata", {})
        labels, owners = {**given.get("labels", {}), **self.labels}, [{"kind": k, "name": name} for k in self.owners]
        if self.owners[:2] == ("ReplicaSet", "Deployment"):
            labels["pod-template-hash"], owners[0]["name"] = "new", f"{name}-new"
        annotations = {**given.get("annotations", {}), **self.annotations}
        metadata = {"namespace": namespace, "labels": labels, "annotations": annotations, "ownerReferences": owners[:1]}
        try:
            item = msgspec.convert({"metadata": metadata, "spec": self.spec}, PodObject, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{error}{' of its pod template' if self.owners else ''}") from None
        for resource, quantity in (pair for pairs in self._resources() for part in pairs for pair in part.items()):
            try:
                parse_quantity(quantity)
            except ValueError as error:
                raise ValueError(f"{resource[:80]}: {error}") from None
        return item, item.facts()

    def gang_of_unit(self, item: PodObject, pod: Pod, unit: int) -> str:
        if not self.unit_label:
            return pod.gang
        labels = ChainMap({self.unit_label: str(unit)}, item.metadata.labels or {})
        return storable(gang_names.gang_of(labels, item.metadata.annotations or {}, pod.owner_kind, pod.owner_name)[0])

    def refused_resources(self) -> Iterator[str]:
        """The API server wants a whole limit for an extended resource, and no other request."""
        for requests, limits in self._resources():
            for resource, quantity in (limits | requests).items():
                if is_extended(resource):
                    amount = parse_quantity(quantity)
                    if resource not in limits or amount != parse_quantity(limits[resource]) or amount.denominator > 1:
                        yield resource

    def _resources(self) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        for container in (*self.spec["containers"], *self.spec.get("initContainers", ())):
            if resources := container.get("resources"):
                yield resources.get("requests", {}), resources.get("limits", {})


@dataclass(frozen=True)
class Made:
    """What a controller makes of one object."""

    sets: list[PodSet]
    minimum: int = 0  # of its gang, if it states one
    notes: tuple[str, ...] = ()  # each follows the object's name
    unread: str = ""  # why it may ask for GPUs although its pods here have none


def typed(value: Any, place: str = "$.spec") -> Any:
    """A copy of a spec with the numbers and switches that decide how many pods it has."""
    if isinstance(value, list):
        return [typed(item, f"{place}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        at = f"{place}.{key[:40]}"
        if (key in _MAPPINGS and not isinstance(item, dict)) or (key in _LISTS and not isinstance(item, list)):
            raise ValueError(f"{at} must be a {'list' if key in _LISTS else 'mapping'}")
        is_count = key in _COUNTS or key in _COUNTS_WITHIN.get(place.rpartition(".")[2], ())
        if is_count and not (key in _COUNTS_WITHIN and isinstance(item, dict)):
            item = whole_number(item, at)
        elif key in _SWITCHES:
            item = is_true(item)
        elif key not in _FREE_FORM:
            item = typed(item, at)
        copy[key] = item
    return copy


def spec_of(body: Json) -> Json:
    spec: Json = typed({"spec": body["spec"]}, "$")["spec"]
    return spec


def with_resources(container: Json, resources: Json) -> Json:
    """These laid over the container's own, name by name."""
    own = container.get("resources", {})
    return container | {"resources": {key: own.get(key, {}) | resources.get(key, {}) for key in ("requests", "limits")}}
