"""Objects that hold a pod's template: those that people paste, and DaemonSets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from quotas.common import yaml_text
from quotas.kube.formats.objects import PodSpec
from quotas.kube.formats.wire import Wire
from quotas.ledger.models.inventory import DaemonSet
from quotas.planner.demand import Requests
from quotas.planner.selectors import NodeTerms
from quotas.policy.spec import InvalidPolicyError

MAX_CHARACTERS = 200_000
MAX_VALUES = 100_000  # as many as the text could hold without aliases
MAX_PODS = 100_000
KINDS = ("Pod", "Job", "CronJob", "Deployment", "StatefulSet", "ReplicaSet")

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_PODS)]


class InvalidManifestError(Exception):
    pass


@dataclass(frozen=True)
class Manifest:
    namespace: str
    pods: int
    requests: Requests
    node_terms: NodeTerms
    tolerations: list[dict[str, str]]


class _Spec(PodSpec):
    """The spec of any of the kinds: a pod's own, or one that leads to it."""

    replicas: _Count | None = None
    parallelism: _Count | None = None
    completions: _Count | None = None
    template: "_Object | None" = None
    job_template: "_Object | None" = None

    def tolerated(self) -> list[dict[str, str]]:
        return [item.as_dict() for item in self.tolerations or ()]


class _Metadata(Wire):
    name: str | None = None
    namespace: str | None = None


class _Object(Wire):
    spec: _Spec
    metadata: _Metadata | None = None


def read_manifest(text: str) -> Manifest:
    """The one object with pods in a YAML or JSON text. Others, such as a Service beside it, are passed over."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidManifestError(f"The manifest is longer than {MAX_CHARACTERS:,} characters.")
    try:
        found = _with_pods([document.value for document in yaml_text.read_documents(text, MAX_VALUES)])
        if len(found) != 1:
            raise InvalidManifestError(f"Paste one {', '.join(KINDS[:-1])} or {KINDS[-1]}; found {len(found)}.")
        return _manifest(msgspec.convert(found[0], _Object, strict=False))
    except (InvalidPolicyError, msgspec.ValidationError, ValueError) as error:
        raise InvalidManifestError(f"The manifest cannot be read: {error}") from None


def daemon_set_row(item: Mapping[str, Any]) -> DaemonSet:
    spec = msgspec.convert(item["spec"]["template"]["spec"], _Spec)
    identity = {key: item["metadata"][key] for key in ("namespace", "name")}
    return DaemonSet(**identity, node_terms=spec.node_terms(), tolerations=spec.tolerated())


def _with_pods(values: list[Any]) -> list[dict[str, Any]]:
    objects = [value for value in values if isinstance(value, dict)]
    listed = [item for value in objects if isinstance(value.get("items"), list) for item in _with_pods(value["items"])]
    kinds = [kind.lower() for kind in KINDS]
    return [*listed, *(value for value in objects if str(value.get("kind")).lower() in kinds)]


def _manifest(top: _Object) -> Manifest:
    owner = top.spec.job_template.spec if top.spec.job_template else top.spec
    pod = owner.template.spec if owner.template else owner
    pods = next((count for count in (owner.replicas, owner.parallelism) if count is not None), 1)
    pods = min(pods, owner.completions or pods)
    namespace = (top.metadata and top.metadata.namespace) or ""
    return Manifest(namespace, max(pods, 1), pod.requests(), pod.node_terms(), pod.tolerated())
