"""What a new namespace costs a running worker and watcher, on a real control plane."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from quotas.kube.client import Json
from quotas.kube.configmaps import OURS
from quotas.kube.formats.published import TEAM_NAME
from quotas.sandbox import manifests
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import wait_until_ready

TEAM_LABEL = "example.com/team"
NODES = 10
SETTLE_SECONDS = 2
IDLE_SECONDS = 10  # the time between periodic passes


class Cost(NamedTuple):
    """Seconds of CPU."""

    worker: float
    watcher: float


class Costs(NamedTuple):
    per_namespace: Cost
    per_idle_second: Cost


def team(number: int, suffixes: Sequence[str]) -> Json:
    """Teams take turns to own their namespaces by name, by pattern and by selector."""
    name = f"team-{number}"
    assignments = (
        {"namespaces": [f"{name}-{suffix}" for suffix in suffixes]},
        {"namespaces": [f"{name}-*"]},
        {"namespaceSelector": {TEAM_LABEL: name}},
    )
    return {"name": name, "quotas": [{"model": "any", "limit": 8}], **assignments[number % len(assignments)]}


def namespace(number: int, suffix: str) -> Json:
    return manifests.namespace(f"team-{number}-{suffix}", {TEAM_LABEL: f"team-{number}"})


def measure(directory: Path, team_counts: Sequence[int], new: int) -> Iterator[Costs]:
    """For each count, from the lowest up. Each team has a namespace, and then `new` more come one by one."""
    suffixes = ["main", *(f"at-{count}" for count in team_counts)]
    with ControlPlane(directory / "plane") as plane:
        portal = Portal(directory / "portal", plane.kubeconfig)
        try:
            plane.add(*(manifests.node(f"node-{number}", 8, "a100") for number in range(NODES)))
            portal.apply({})
            kubeconfig = f"--kubeconfig={plane.kubeconfig}"
            site = _Site(plane, portal, portal.spawn("worker", kubeconfig, "--beat"), portal.spawn("watch", kubeconfig))
            for before, count in zip([0, *team_counts], team_counts, strict=False):
                plane.add(*(namespace(number, "main") for number in range(before, count)))
                portal.apply({"teams": [team(number, suffixes) for number in range(count)]})
                site.await_published(count)
                yield site.costs([namespace(number, f"at-{count}") for number in range(new)])
        finally:
            portal.kill()


class _Site(NamedTuple):
    plane: ControlPlane
    portal: Portal
    worker: Popen[bytes]
    watcher: Popen[bytes]

    def await_published(self, teams: int) -> None:
        def is_done() -> bool:
            time.sleep(SETTLE_SECONDS)
            found = self.plane.cluster.items("/api/v1/configmaps", labelSelector=OURS)
            return sum(item["metadata"]["namespace"].endswith("-main") for item in found) == teams

        wait_until_ready(self.worker, self.portal.directory / "worker.log", is_done)
        time.sleep(SETTLE_SECONDS)

    def costs(self, namespaces: Sequence[Json]) -> Costs:
        """The cost of the namespaces includes whatever else the processes do meanwhile."""
        start = self._used()
        for manifest in namespaces:
            self._add(manifest)
        middle = self._used()
        time.sleep(IDLE_SECONDS)
        return Costs(_between(start, middle, len(namespaces)), _between(middle, self._used(), IDLE_SECONDS))

    def _add(self, manifest: Json) -> None:
        self.plane.add(manifest)
        path = f"/api/v1/namespaces/{manifest['metadata']['name']}/configmaps/{TEAM_NAME}"
        wait_until_ready(self.worker, self.portal.directory / "worker.log", lambda: bool(self.plane.cluster.find(path)))

    def _used(self) -> Cost:
        self.portal.require_running()
        return Cost(_cpu_seconds(self.worker), _cpu_seconds(self.watcher))


def _between(start: Cost, end: Cost, per: int) -> Cost:
    return Cost((end.worker - start.worker) / per, (end.watcher - start.watcher) / per)


def _cpu_seconds(process: Popen[bytes]) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
