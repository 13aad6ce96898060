"""The objects that make the API server call our webhooks."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Json = dict[str, Any]

WEBHOOKS_NAME = "gpuquota"  # of the configurations that `up` registers
KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")
BUILT_IN_RESOURCES = (
    "^(nvidia[.]com/(gpu|gpu[.]shared|mig-.*)|amd[.]com/(gpu|.px_nps.*)|gpu[.]intel[.]com/(i915|xe)"
    "|habana[.]ai/gaudi|tencent[.]com/vcuda-core)$"
)
TIMEOUT_SECONDS = 10


def path_of(kind: str, name: str = "") -> str:
    return f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s/{name}".rstrip("/")


def configurations(
    name: str,
    client_config: Callable[[str], Json],
    *,
    own_namespace: str,
    resources: Iterable[str] = (),
    fail_closed: bool = False,
    check_bindings: bool = False,
    namespace_labels: Mapping[str, str] | None = None,
) -> list[Json]:
    """`client_config` gets a webhook's path. `resources` are those that the policy adds to the built-in ones."""
    excluded = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": [own_namespace, *SYSTEM_NAMESPACES],
    }
    selector: Json = {"matchExpressions": [excluded]} | ({"matchLabels": namespace_labels} if namespace_labels else {})
    gpu_pods = {"matchConditions": [{"name": "gpu-pods", "expression": _asks_for_gpus(sorted(resources))}]}

    def webhook(verb: str, side_effects: str, *targets: str) -> Json:
        return {
            "name": f"{verb}.gpuquota.io",
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config(f"/webhooks/{verb}"),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": list(targets)}],
            "namespaceSelector": selector,
            "failurePolicy": "Fail" if fail_closed else "Ignore",
            "sideEffects": side_effects,
            "timeoutSeconds": TIMEOUT_SECONDS,
        }

    mutating = [webhook("mutate", "None", "pods") | gpu_pods | {"reinvocationPolicy": "IfNeeded"}]
    validating = [webhook("validate", "NoneOnDryRun", "pods") | gpu_pods]
    validating += [webhook("binding", "NoneOnDryRun", "pods/binding", "bindings")] if check_bindings else []
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": hooks}
        for kind, hooks in zip(KINDS, (mutating, validating), strict=True)
    ]


def _asks_for_gpus(resources: list[str]) -> str:
    """An extended resource always has a limit, so requests need no look."""
    wanted = f"r.matches('{BUILT_IN_RESOURCES}') || r in {json.dumps(resources, separators=(',', ':'))}"
    asks = f"c, has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(r, {wanted})"
    in_init = f"(has(object.spec.initContainers) && object.spec.initContainers.exists({asks}))"
    return f"has(object.spec.resourceClaims) || object.spec.containers.exists({asks}) || {in_init}"
