"""A trace as Kubernetes objects, with invented teams: the trace has none."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import cycle

from quotas.bench.audit import CARD, CARD_MEMORY, CORES
from quotas.bench.trace import WHOLE, TraceError, TraceNode, TracePod
from quotas.kube.client import Json
from quotas.sandbox import manifests

# Pods are dealt to the teams in this rotation. Each team has one namespace, of its own name.
DEAL = ("vision", "language", "ads", "vision", "language", "speech", "vision", "language", "ads", "search")


def policy(nodes: Sequence[TraceNode]) -> Json:
    """Limits are shares of the cluster, and of every kind: on a parent, on `any`, on one model, and zero."""
    capacity = Counter[str]()
    for node in nodes:
        if node.product:
            capacity[node.product] += node.gpus
    if not capacity:
        raise TraceError("No node has a GPU, so there is nothing to ration.")
    by_size = [product for product, _ in capacity.most_common()]

    def quota(share: float, product: str | None = None) -> Json:
        gpus = capacity[product] if product else capacity.total()
        return {"model": _model_name(product) if product else "any", "limit": math.ceil(share * gpus)}

    def team(name: str, parent: str, *quotas: Json) -> Json:
        return {"name": name, "parent": parent, "namespaces": [name], "quotas": list(quotas)}

    return {
        "models": [{"name": _model_name(product), "products": [product]} for product in by_size],
        "teams": [
            {"name": "research", "quotas": [quota(0.58)]},
            team("vision", "research", quota(0.22), *(quota(0.15, product) for product in by_size[1:2])),
            team("language", "research", quota(0.30)),
            team("speech", "research", quota(0.15)),
            {"name": "product", "quotas": [quota(0.30)]},
            team("ads", "product", *(quota(0.15, product) for product in by_size[:-1] or by_size)),
            team("search", "product", quota(0.10), quota(0, by_size[0])),
        ],
    }


def has_shares(pods: Sequence[TracePod]) -> bool:
    """If so, every node runs gpu-manager. If not, NVIDIA's device plugin."""
    return any(pod.gpu_milli < WHOLE for pod in pods)


def cluster_objects(nodes: Sequence[TraceNode], shared: bool) -> list[Json]:
    return [*map(manifests.namespace, sorted(set(DEAL))), *(node_object(node, shared) for node in nodes)]


def arrivals(pods: Sequence[TracePod], shared: bool) -> list[Json]:
    return [pod_object(pod, team, shared) for pod, team in zip(pods, cycle(DEAL))]


def node_object(node: TraceNode, shared: bool) -> Json:
    manifest = manifests.node(node.name, 0 if shared else node.gpus, node.product, **_size(node))
    if shared:
        for field in ("capacity", "allocatable"):
            manifest["status"][field] |= _vcuda(node.gpus * CARD)
    return manifest


def pod_object(pod: TracePod, team: str, shared: bool) -> Json:
    manifest = manifests.pod(pod.name, team, 0 if shared else pod.gpus, products=pod.products, **_size(pod))
    if shared:
        for field in ("requests", "limits"):
            manifest["spec"]["containers"][0]["resources"][field] |= _vcuda(pod.cores)
    return manifest


def _vcuda(cores: int) -> dict[str, str]:
    """The trace has no GPU memory, so a card has 100 units of it and a pod takes the same share of both."""
    return {CORES: str(cores), CARD_MEMORY: str(cores)} if cores else {}


def _size(item: TraceNode | TracePod) -> Json:
    return {"cpu": f"{item.cpu_milli}m", "memory": f"{item.memory_mib}Mi"}


def _model_name(product: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", product.lower())
