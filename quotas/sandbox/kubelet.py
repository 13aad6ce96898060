"""A stand-in for the kubelets of all made-up nodes. It reports on pods and runs nothing."""

import logging
import math
import threading
import time
from datetime import UTC, datetime
from typing import Self

from quotas.kube.client import Cluster, ClusterError, Json
from quotas.sandbox.manifests import RUN_SECONDS
from quotas.sandbox.pod_feed import PodFeed

TICK_SECONDS = 0.05
RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Kubelet:
    """Moves bound pods to Running, then to Succeeded after their run time, and removes those being deleted."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._agenda: dict[str, tuple[float, Json]] = {}  # by UID: when the pod next needs us, and its last state
        self._stopping = threading.Event()
        self._worker = threading.Thread(target=self._work, name="kubelet", daemon=True)

    def __enter__(self) -> Self:
        self._worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._worker.join()

    def _work(self) -> None:
        with PodFeed(self._cluster) as feed:
            while not self._stopping.wait(TICK_SECONDS):
                for change, pod in feed.drain():
                    self._plan(change, pod)
                for uid, (due, pod) in list(self._agenda.items()):
                    if due <= time.time() and not self._stopping.is_set():
                        del self._agenda[uid]
                        self._try_to_advance(pod)

    def _plan(self, change: str, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        self._agenda.pop(uid, None)
        if change == "DELETED" or not pod["spec"].get("nodeName"):
            return
        if "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Pending":
            self._agenda[uid] = (0, pod)
        elif pod["status"]["phase"] == "Running" and (end := _end_time(pod)) < math.inf:
            self._agenda[uid] = (end, pod)

    def _try_to_advance(self, pod: Json) -> None:
        try:
            self._advance(pod)
        except ClusterError as error:
            if error.status not in (404, 409):  # gone or changed: the watch brings the news
                logger.debug("will try again after: %s", error)
                self._agenda[pod["metadata"]["uid"]] = (time.time() + RETRY_SECONDS, pod)

    def _advance(self, pod: Json) -> None:
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        deleting = "deletionTimestamp" in metadata
        # A Job's finalizer keeps a deleted pod in place until it has a final phase.
        if deleting and (phase in ("Succeeded", "Failed") or not metadata.get("finalizers")):
            self._cluster.delete(path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}})
            return
        next_phase = "Failed" if deleting else "Running" if phase == "Pending" else "Succeeded"
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        self._cluster.patch(f"{path}/status", {"metadata": unchanged, "status": _status(pod, next_phase)})


def _end_time(pod: Json) -> float:
    try:
        run_seconds = float(pod["metadata"]["annotations"][RUN_SECONDS])
        return datetime.fromisoformat(pod["status"]["startTime"]).timestamp() + run_seconds
    except (KeyError, ValueError):
        return math.inf


def _status(pod: Json, phase: str) -> Json:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    started = pod["status"].get("startTime") or now
    running = phase == "Running"
    state: Json = {"running": {"startedAt": started}}
    if not running:
        code, reason = (0, "Completed") if phase == "Succeeded" else (143, "Error")
        state = {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}
    readiness = [
        {"type": kind, "status": str(running), "lastTransitionTime": now} for kind in ("ContainersReady", "Ready")
    ]
    ours = {condition["type"] for condition in readiness}
    others = [condition for condition in pod["status"].get("conditions", ()) if condition["type"] not in ours]
    return {
        "phase": phase,
        "startTime": started,
        "conditions": others + readiness,
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "ready": running, "state": state}
            for container in pod["spec"]["containers"]
        ],
    }
