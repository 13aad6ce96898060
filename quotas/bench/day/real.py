"""The day on a real control plane, with the portal."""

import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from quotas.bench.day import objects
from quotas.bench.day.driver import Driver, Feed
from quotas.bench.day.excerpt import Excerpt
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.workloads import State, Workload
from quotas.replay.jobs import Stretch
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.portal import Portal

LEAD = timedelta(seconds=1)  # from backdating to the start of the day
# The shortest that the scheduler allows. Its usual 10 s would be most of an hour of the trace.
BACKOFF = {"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}


class Played(NamedTuple):
    stretches: list[Stretch]
    delays: list[float]
    complaints: list[str]


def play(directory: Path, excerpt: Excerpt, *, gate: bool, progress: Callable[[float], None]) -> Played:
    scenario, speed = excerpt.scenario, excerpt.speed
    running = [
        (pod, -scenario.jobs[i].arrival / speed) for i in scenario.under_way for pod in objects.pods(excerpt, i, 0)
    ]
    settings = {"GPUQUOTA_STARVATION_SECONDS": str(round(excerpt.starvation / speed))}
    with ControlPlane(directory / "cluster") as plane:
        plane.add(*objects.cluster(excerpt), *(pod for pod, _ in running))
        portal = Portal(directory / "portal", plane.kubeconfig, settings, webhooks=[] if gate else None)
        portal.apply(excerpt.real_policy().as_document())
        with portal, Feed(plane.cluster) as feed:
            plane.start_scheduler(yaml.safe_dump(yaml.safe_load(portal.scheduler_config()) | BACKOFF))
            ages = directory / "ages.json"
            ages.write_bytes(msgspec.json.encode({pod["metadata"]["name"]: age for pod, age in running}))

            def check(done: float) -> None:
                plane.require_running()
                portal.require_running()
                progress(done)

            start = float(portal.output("bench", "backdate", ages))
            driver = Driver(plane.cluster, excerpt, start)
            time.sleep(max(0, start - time.time()))
            driver.run(feed, check)
            return Played(driver.stretches, driver.delays, portal.complaints())


def backdate(ages: Mapping[str, float]) -> float:
    """Victims are chosen by their age, and Kubernetes lets no pod be born old. Returns when they will be that old."""
    with lock_ledger() as txn:
        running = list(txn.load(Workload.objects.filter(state=State.RUNNING)))
        if {pod.name for pod in running} != ages.keys():
            raise SandboxError(f"the ledger has {len(running):,} running pods, and not the day's {len(ages):,}")
        for pod in running:
            pod.bound_at = pod.queued_at = txn.now + LEAD - timedelta(seconds=ages[pod.name])
            txn.put(pod)
    return (txn.now + LEAD).timestamp()
