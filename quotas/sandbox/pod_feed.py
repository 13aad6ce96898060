"""Every change to a pod, collected in the background."""

import logging
import queue
import threading
from collections.abc import Iterator
from typing import Self

import msgspec

from quotas.kube.client import Cluster, ClusterError, Json

PODS = "/api/v1/pods"
RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


class PodFeed:
    """After a break it lists again, so a change may come twice and a deletion may be missed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changes: queue.SimpleQueue[tuple[str, Json]] = queue.SimpleQueue()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        # Never joined: a blocked read cannot be interrupted, and it ends by itself with the watch.
        threading.Thread(target=self._follow, name="pod-feed", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def drain(self) -> Iterator[tuple[str, Json]]:
        """The event types and pods that arrived since the last call."""
        for _ in range(self._changes.qsize()):
            yield self._changes.get()

    def _receive(self, change: str, pod: Json) -> None:
        self._changes.put((change, pod))

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                self._watch_from(self._list())
            except ClusterError as error:
                logger.debug("listing pods again after: %s", error)
                self._stopping.wait(RETRY_SECONDS)

    def _list(self) -> str:
        for page in self._cluster.pages(PODS):
            for item in page.items or ():
                self._receive("ADDED", msgspec.json.decode(item))
        return page.metadata.version

    def _watch_from(self, version: str) -> None:
        while not self._stopping.is_set():
            for event in self._cluster.watch(PODS, version):
                if self._stopping.is_set():
                    return
                pod = msgspec.json.decode(event.object)
                version = pod["metadata"]["resourceVersion"]
                if event.type != "BOOKMARK":
                    self._receive(event.type, pod)
