"""Lets the real scheduler place a trace through the portal, and audits the result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from quotas.bench import scenario
from quotas.bench.audit import Audit, Findings, Ledger
from quotas.bench.trace import TraceNode, TracePod
from quotas.kube.client import Json
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.pod_feed import PODS, PodFeed
from quotas.sandbox.portal import Portal

BATCH = 50  # pods submitted between two looks at the progress
POLL_SECONDS = 0.1
REPORT_SECONDS = 15
QUIET_SECONDS = 3  # without progress, before an audit
# Without progress, before a failed audit stands. Longer than a hold and the scheduler's backoff; shorter than the
# five minutes after which the scheduler retries by itself, which would hide a pod that the portal failed to wake.
PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Outcome:
    audit: Audit
    findings: Findings
    seconds_to_try_all: float | None  # from the first submission until each pod was bound or refused once
    seconds_to_last_binding: float
    complaints: list[str]


class Progress:
    """What the scheduler has done so far, and when."""

    def __init__(self, feed: PodFeed, total: int, say: Callable[[str], None]) -> None:
        self._feed, self._say = feed, say
        self._next_report = float(REPORT_SECONDS)
        self._started = time.monotonic()
        self.total = total
        self.bound: set[str] = set()
        self.tried: set[str] = set()
        self.last_binding = self.last_first_try = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def quiet_seconds(self) -> float:
        return self.seconds - max(self.last_binding, self.last_first_try)

    @property
    def all_tried(self) -> bool:
        return len(self.tried) == self.total

    def update(self) -> None:
        for _, pod in self._feed.drain():
            uid = pod["metadata"]["uid"]
            if uid not in self.tried and pod["status"].get("conditions"):
                self.tried.add(uid)
                self.last_first_try = self.seconds
            if uid not in self.bound and pod["spec"].get("nodeName"):
                self.bound.add(uid)
                self.last_binding = self.seconds
        if self.seconds >= self._next_report:
            self._next_report = self.seconds + REPORT_SECONDS
            self._say(f"{self.seconds:4.0f} s: {len(self.tried):,} pods tried, {len(self.bound):,} bound")


def place(
    directory: Path,
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    database_url: str | None,
    say: Callable[[str], None],
) -> Outcome:
    policy, shared = scenario.policy(nodes), scenario.has_shares(pods)
    settings = {"GPUQUOTA_DATABASE_URL": database_url} if database_url else {}
    with ControlPlane(directory / "cluster") as plane:
        portal = Portal(directory / "portal", plane.kubeconfig, settings)
        if database_url and portal.output("bench", "tables").strip():
            raise SandboxError("The database of --database-url has tables. Give an empty one: the run writes to it.")
        with portal, PodFeed(plane.cluster) as feed:
            portal.apply(policy)
            say(f"Loading {len(nodes):,} nodes...")
            plane.add(*scenario.cluster_objects(nodes, shared))
            # Before the pods: a scheduler that finds them waiting takes one namespace after another, and none compete.
            plane.start_scheduler(portal.scheduler_config())
            say(f"Submitting {len(pods):,} pods...")
            arrivals, progress = scenario.arrivals(pods, shared), Progress(feed, len(pods), say)
            for start in range(0, len(arrivals), BATCH):
                plane.add(*arrivals[start : start + BATCH])
                progress.update()
            return _await_outcome(plane, portal, policy, progress)


def _await_outcome(plane: ControlPlane, portal: Portal, policy: Json, progress: Progress) -> Outcome:
    """No pod ever leaves, so waiting for a better audit cannot hide an overshoot."""
    next_audit = 0.0
    while True:
        time.sleep(POLL_SECONDS)
        plane.require_running()
        portal.require_running()
        progress.update()
        out_of_patience = progress.quiet_seconds > PATIENCE_SECONDS
        settled = progress.all_tried and progress.quiet_seconds > QUIET_SECONDS and progress.seconds >= next_audit
        if settled or out_of_patience:
            audit = Audit(policy, plane.cluster.items("/api/v1/nodes"), plane.cluster.items(PODS))
            findings = audit.check(msgspec.json.decode(portal.output("bench", "ledger"), type=Ledger))
            if findings.passed or out_of_patience:
                progress.update()
                seconds_to_try_all = progress.last_first_try if progress.all_tried else None
                return Outcome(audit, findings, seconds_to_try_all, progress.last_binding, portal.complaints())
            next_audit = progress.seconds + REPORT_SECONDS
