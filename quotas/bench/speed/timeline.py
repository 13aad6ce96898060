"""When each pod was bound and deleted, as a watch on the API server saw it."""

import time

from quotas.kube.client import Cluster, Json
from quotas.kube.formats.objects import WOKEN
from quotas.sandbox.pod_feed import PodFeed


class Timeline(PodFeed):
    """By the pod's name, which the benchmark never uses twice. Times are those of `time.monotonic`."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.bound: dict[str, float] = {}
        self.deleted: dict[str, float] = {}
        self.gated: set[str] = set()
        self.wakes: set[tuple[str, str]] = set()  # a pod, and the stamp that woke it

    def _receive(self, change: str, pod: Json) -> None:
        now, name = time.monotonic(), pod["metadata"]["name"]
        if pod["spec"].get("nodeName"):
            self.bound.setdefault(name, now)
        if pod["spec"].get("schedulingGates"):
            self.gated.add(name)
        if stamp := pod["metadata"].get("annotations", {}).get(WOKEN):
            self.wakes.add((name, stamp))
        if change == "DELETED":
            self.deleted[name] = now
