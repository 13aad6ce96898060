"""Keeping pods that ask for no GPU off the nodes that have some."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from quotas.planner.demand import Node, Pod
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.spec import Guard, PodPatterns

_DEVICE = "/device"

VENDORS = PodPatterns(
    namespaces=(
        *(
            "gpu-operator",
            "gpu-operator-resources",
            "nvidia-gpu-operator",
            "nvidia-device-plugin",
            "nvidia-dra-driver*",
        ),
        *("kube-amd-gpu", "openshift-amd-gpu", "kmm-operator-system", "openshift-kmm"),
        *("inteldeviceplugins-system", "intel-gpu-resource-driver", "habana-system", "habana-ai-operator"),
    ),
    images=(
        *("*k8s-device-plugin*", "*dra-driver*", "*/gpu-operator*", "*kernel-module-management-worker*"),
        *("*intel-gpu-plugin*", "*intel-*-resource-driver*", "*/gpu-manager*"),
    ),
)


def guarded_resources(guard: Guard, node: Node) -> frozenset[str]:
    """Those of the guard's resources that the node advertises. A DRA driver's devices go by DRIVER/device."""
    advertised = {name for name, units in node.allocatable.items() if units}
    advertised |= {device.driver + _DEVICE for device in node.devices}
    return frozenset(name for name in advertised if _matches([name], guard.resources))


def asks_for(policy_index: PolicyIndex, pod: Pod, resources: frozenset[str]) -> bool:
    """Any GPU will do for a node's GPUs, so that a pod which wants a slice is not kept from a node with whole cards."""
    wants_gpus = bool(pod.claims or policy_index.gpu_requests(pod.requests))
    return any(
        pod.requests.get(name) or (wants_gpus and (policy_index.resource(name) or name.endswith(_DEVICE)))
        for name in resources
    )


def is_exempt(guard: Guard, pod: Pod) -> bool:
    exempt = guard.exempt
    by_default = (exempt.daemon_sets and pod.is_daemon) or (exempt.vendors and _names(VENDORS, pod))
    return (by_default or _names(exempt, pod)) and not _names(guard.deny, pod)


def _names(patterns: PodPatterns, pod: Pod) -> bool:
    return (
        _matches([pod.namespace], patterns.namespaces)
        or _matches([f"{pod.namespace}/{pod.service_account}"], patterns.service_accounts)
        or _matches(pod.images, patterns.images)
    )


def _matches(texts: Iterable[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for text in texts for pattern in patterns)
