"""Writing ConfigMaps and Secrets. One without our label is somebody else's."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping

from quotas.kube.client import Cluster, ClusterError, Json
from quotas.ledger.sync import Result, Target
from quotas.planner.selectors import selects

OUR_LABEL = {"app.kubernetes.io/managed-by": "gpuquota"}
OURS = ",".join(f"{key}={value}" for key, value in OUR_LABEL.items())
NOT_OURS = f"exists without the label {OURS}; delete it, label it, or set GPUQUOTA_ADOPT_OBJECTS=true"


def collection(target: Target) -> str:
    return f"/api/v1/namespaces/{target.namespace}/{target.kind.lower()}s"


def path(target: Target) -> str:
    return f"{collection(target)}/{target.name}"


def is_ours(item: Json) -> bool:
    return selects(OUR_LABEL, item["metadata"].get("labels", {}))


def find_ours(cluster: Cluster, secrets: set[Target]) -> dict[Target, Json]:
    """Secrets are read by name, so that the portal needs no right to list them."""
    found = {
        Target("ConfigMap", item["metadata"]["namespace"], item["metadata"]["name"]): item
        for item in cluster.items("/api/v1/configmaps", labelSelector=OURS)
    }
    return found | find_named(cluster, secrets)


def find_named(cluster: Cluster, targets: Iterable[Target]) -> dict[Target, Json]:
    """Those of them that exist and are ours."""
    found = {}
    for target in targets:
        try:
            if (item := cluster.find(path(target))) and is_ours(item):
                found[target] = item
        except ClusterError as error:
            if error.status != 403:  # then we cannot have written it, and writing it will say so
                raise
    return found


def as_it_stands(data: Mapping[str, str], ours: Json | None) -> Result | None:
    """The result for an object that plainly needs no write, as most do in every pass."""
    if ours and ours.get("data") == data:
        return Result(same := digest(data), same)
    return None


def write(cluster: Cluster, target: Target, data: Mapping[str, str], ours: Json | None, *, adopt: bool) -> Result:
    if target.kind == "Secret":
        data = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    desired = digest(data)
    applied = digest(ours.get("data") or {}) if ours else ""
    if applied == desired:
        return Result(desired, applied)
    try:
        present = ours or cluster.find(path(target))
        if present is None:
            cluster.create(collection(target), {"metadata": {"name": target.name, "labels": OUR_LABEL}, "data": data})
        elif is_ours(present) or adopt:
            metadata = {"resourceVersion": present["metadata"]["resourceVersion"], "labels": OUR_LABEL}
            cluster.patch(
                path(target), {"metadata": metadata, "data": dict.fromkeys(present.get("data") or ()) | dict(data)}
            )
        else:
            return Result(desired, "", error=NOT_OURS)
    except ClusterError as error:
        return Result(desired, applied, error=str(error))
    return Result(desired, desired, wrote=True)


def remove(cluster: Cluster, target: Target, ours: Json) -> Result | None:
    """Returns a result only if the object is still there."""
    try:
        cluster.delete(path(target), {"preconditions": {"uid": ours["metadata"]["uid"]}})
    except ClusterError as error:
        return Result("", digest(ours.get("data") or {}), error=str(error))
    return None


def digest(data: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
