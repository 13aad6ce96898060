"""One watch in a thread of its own, which passes events to the watcher's queue."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Full, Queue
from typing import Any

import msgspec

from quotas.kube.client import Cluster
from quotas.kube.formats.claims import ClaimObject, DeviceClassObject, SliceObject
from quotas.kube.formats.objects import NamespaceObject, NodeObject, Object, PodObject

SHORTEST_WATCH_SECONDS = 1


@dataclass(frozen=True)
class Kind:
    path: str
    wire: type[Object]


NAMESPACES = Kind("/api/v1/namespaces", NamespaceObject)
NODES = Kind("/api/v1/nodes", NodeObject)
DEVICE_CLASSES = Kind("/apis/resource.k8s.io/v1/deviceclasses", DeviceClassObject)
SLICES = Kind("/apis/resource.k8s.io/v1/resourceslices", SliceObject)
CLAIMS = Kind("/apis/resource.k8s.io/v1/resourceclaims", ClaimObject)
PODS = Kind("/api/v1/pods", PodObject)


@dataclass(frozen=True)
class Seen:
    feed: "Feed"
    item: Any
    deleted: bool


class Feed(threading.Thread):
    """Resumes from the last version seen. On any failure it stops, with `error` set, and the watcher lists again."""

    def __init__(self, cluster: Cluster, kind: Kind, version: str, events: "Queue[Seen]") -> None:
        super().__init__(daemon=True, name=f"watch {kind.path}")
        self.kind = kind
        self.heard_at = time.monotonic()
        self.error: Exception | None = None
        self.closed = threading.Event()
        self._cluster, self._version, self._events = cluster, version, events

    def run(self) -> None:
        try:
            while not self.closed.is_set():
                started = time.monotonic()
                self._watch()
                self.heard_at = time.monotonic()
                self.closed.wait(started + SHORTEST_WATCH_SECONDS - time.monotonic())
        except Exception as error:
            self.error = error

    def _watch(self) -> None:
        for event in self._cluster.watch(self.kind.path, self._version):
            item = msgspec.json.decode(event.object, type=self.kind.wire)
            self._version, self.heard_at = item.metadata.resource_version, time.monotonic()
            if event.type in ("ADDED", "MODIFIED", "DELETED"):
                self._pass_on(Seen(self, item, event.type == "DELETED"))
            if self.closed.is_set():
                return

    def _pass_on(self, seen: Seen) -> None:
        while not self.closed.is_set():
            with suppress(Full):
                self._events.put(seen, timeout=1)
                return
