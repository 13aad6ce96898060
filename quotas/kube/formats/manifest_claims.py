"""The ResourceClaims that a pod template names, and those of a file."""

from typing import NamedTuple

import msgspec

from quotas.kube.formats.claims import ClaimObject, DeviceClassObject
from quotas.kube.formats.manifests import File, Json, Manifest
from quotas.kube.formats.wire import storable
from quotas.planner.devices import Asks

CLAIM, TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"


class Reference(NamedTuple):
    kind: str
    name: str


def references(pod_spec: Json) -> list[Reference]:
    """Before Kubernetes 1.31, the names stood under `source`."""
    sources = (item.get("source", item) for item in pod_spec.get("resourceClaims", ()))
    return [
        Reference(CLAIM, storable(source["resourceClaimName"]))
        if "resourceClaimName" in source
        else Reference(TEMPLATE, storable(source["resourceClaimTemplateName"]))
        for source in sources
    ]


def asks_of(item: Manifest) -> Asks:
    """Of a claim or a template. Before `v1beta2` a request had no `exactly`, and before 1.31 only a class."""
    with item.reading():
        spec = item.body["spec"]["spec"] if item.kind == TEMPLATE else item.body["spec"]
        given = [{"deviceClassName": spec["resourceClassName"]}] if "resourceClassName" in spec else None
        requests = [{"exactly": it} if "deviceClassName" in it else it for it in given or spec["devices"]["requests"]]
        claim = {"metadata": {}, "spec": {"devices": {"requests": requests}}}
        asks: Asks = msgspec.convert(claim, ClaimObject, strict=False).row().asks
        if any(count < 1 for alternatives in asks for _, count in alternatives):
            raise ValueError("a request's count must be 1 or more")
        return asks


def device_classes(file: File) -> dict[str, list[str]]:
    found = {}
    for item in file.of_kind("DeviceClass"):
        with item.reading():
            found[item.name] = msgspec.convert(item.body, DeviceClassObject).row().kinds
    return found


def channels(file: File) -> set[Reference]:
    """NVIDIA's driver makes a template for each ComputeDomain. It claims a link between nodes, and no GPU."""
    found = set()
    for item in file.of_kind("ComputeDomain"):
        with item.reading():
            if channel := item.body["spec"].get("channel"):
                found.add(Reference(TEMPLATE, channel["resourceClaimTemplate"]["name"]))
    return found
