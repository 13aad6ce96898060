"""Others who run a node, and whom a taint on it would upset: its autoscaler and its GPU vendor's operator."""

from collections.abc import Collection, Iterator, Mapping

from quotas.planner.demand import Node

AUTOSCALED = "gpuquota.io/autoscaled"

_NODE_POOL = "spec.template.spec.taints of the NodePool"
_AUTOSCALERS = {  # by the label that names the group
    "karpenter.sh/nodepool": _NODE_POOL,
    "karpenter.sh/provisioner-name": "spec.taints of the Provisioner",
    "cloud.google.com/gke-nodepool": "the node taints of the GKE node pool",
    "eks.amazonaws.com/nodegroup": "the taints of the EKS node group",
    "kubernetes.azure.com/agentpool": "the node taints of the AKS node pool",
}
_KMM_TOLERATES = {"amd-gpu-driver-upgrade", "amd-gpu-unhealthy", "amd-dcm"}


def autoscaler_of(labels: Mapping[str, str]) -> str | None:
    """Where this node's taints belong. One added after boot makes an autoscaler buy and drop nodes in a loop."""
    if labels.get(AUTOSCALED) == "false":
        return None
    groups = (f"{place} {labels[label]}" for label, place in _AUTOSCALERS.items() if label in labels)
    return next(groups, "the template of their node group" if labels.get(AUTOSCALED) == "true" else None)


def vendor_warnings(taint: Mapping[str, str], nodes: Collection[Node]) -> Iterator[str]:
    if taint["effect"] == "PreferNoSchedule":
        return
    toleration = f"{{key: {taint['key']}, operator: Exists, effect: {taint['effect']}}}"
    if (taint["key"], taint["effect"]) != ("nvidia.com/gpu", "NoSchedule") and _any_of("nvidia", nodes):
        yield (
            "NVIDIA's GPU operator keeps its driver and device plugin off nodes with this taint. "
            f"Add {toleration} to daemonsets.tolerations in its Helm values."
        )
    if taint["key"] not in _KMM_TOLERATES and _any_of("amd", nodes):
        yield (
            f"AMD's KMM loads no driver on a node with this taint, which shows at its next boot. Add {toleration} "
            "to spec.driver.tolerations, spec.devicePlugin.devicePluginTolerations and "
            "spec.devicePlugin.nodeLabellerTolerations in the DeviceConfig."
        )


def _any_of(vendor: str, nodes: Collection[Node]) -> bool:
    marks = (f"{vendor}.com/", f"gpu.{vendor}.com", f"feature.node.kubernetes.io/{vendor}-gpu")
    return any(
        name.startswith(marks)
        for node in nodes
        for name in (*node.allocatable, *node.labels, *(device.driver for device in node.devices))
    )
