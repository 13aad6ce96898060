"""What tests against a real control plane share. Verdicts come from the API server wherever it can give them."""

import os
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import urllib3
import yaml

from quotas.kube.formats.objects import WOKEN
from quotas.sandbox import manifests

PATIENCE_SECONDS = 90  # well under the five minutes after which the scheduler retries a pod unprompted
UNGATED = "test.gpuquota.io/ungated"
CASE_LABEL = "test.gpuquota.io/case"


def eventually(check, equals=...):
    """Poll until `check()` is truthy, or equals the given value, and return it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        found = check()
        if found if equals is ... else found == equals:
            return found
        assert time.monotonic() < deadline, f"still {found!r}" + ("" if equals is ... else f", not {equals!r}")
        time.sleep(0.1)


def processes_of(portal, *words):
    """The IDs of this portal's live processes whose command line has all these words."""
    mark, found = f"GPUQUOTA_DATA_DIR={portal.env['GPUQUOTA_DATA_DIR']}", []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, UnicodeError):
            environment, command = ((process / name).read_text().split("\0") for name in ("environ", "cmdline"))
            if mark in environment and set(words) <= set(command):
                found.append(int(process.name))
    return sorted(found)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def database(portal):
    """A connection to the embedded database, for facts that no route gives."""
    with closing(sqlite3.connect(Path(portal.env["GPUQUOTA_DATA_DIR"], "gpuquota.sqlite3"), timeout=60)) as connection:
        yield connection


@contextmanager
def frozen_watcher(portal):
    """It is stopped outside a transaction, since inside one it would keep the ledger's lock."""
    (watcher,) = processes_of(portal, "watch")
    with ExitStack() as stack:
        with database(portal) as connection:
            connection.execute("BEGIN IMMEDIATE")
            stack.enter_context(frozen(watcher))
            eventually(lambda: "T (stopped)" in Path(f"/proc/{watcher}/status").read_text())
        yield


@contextmanager
def wrong_credentials(kubeconfig):
    """Whoever loads this kubeconfig meanwhile gets 401."""
    good = kubeconfig.read_text()
    document = yaml.safe_load(good)
    document["users"][0]["user"] = {"token": "expired"}
    kubeconfig.write_text(yaml.safe_dump(document))
    try:
        yield
    finally:
        kubeconfig.write_text(good)


def renamed(config, name, **changes):
    """A KubeSchedulerConfiguration for one more scheduler."""
    return yaml.safe_dump(yaml.safe_load(config) | {"profiles": [{"schedulerName": name}], **changes})


def usage(portal, token, team):
    headers = {"Authorization": f"Bearer {token}"}
    reply = urllib3.request("GET", f"{portal.url}/api/v1/teams/{team}/usage/", headers=headers, timeout=30)
    assert reply.status == 200, reply.data
    return reply.json()


def scheduler_message(pod):
    conditions = pod["status"].get("conditions", ())
    return next((item.get("message", "") for item in conditions if item["type"] == "PodScheduled"), "")


class Case:
    """One test's corner of a shared cluster: a namespace and a team called `name`, and nodes that its pods select."""

    def __init__(self, plane, portal, name):
        self.plane, self.portal, self.name = plane, portal, name
        self.labels = {CASE_LABEL: name}
        self.pods_path = f"/api/v1/namespaces/{name}/pods"
        plane.add(manifests.namespace(name))

    def clear(self):
        self.plane.cluster.delete(self.pods_path, {"gracePeriodSeconds": 0})
        self.plane.cluster.delete(f"/api/v1/nodes?labelSelector={CASE_LABEL}={self.name}")

    def team(self, **limits):
        quotas = [{"model": model, "limit": limit} for model, limit in limits.items()]
        return {"name": self.name, "namespaces": [self.name], "quotas": quotas}

    def set_limits(self, **limits):
        self.portal.apply({"teams": [self.team(**limits)]})

    def node(self, name, gpus=8, labels=None, **options):
        """Its model is the part of `name` before the dash. Its full name starts with the case's."""
        labels = self.labels | (labels or {})
        return manifests.node(f"{self.name}-{name}", gpus, name.split("-")[0], labels=labels, **options)

    def pod(self, name, gpus=1, **options):
        return manifests.pod(name, self.name, gpus, **{"node_selector": self.labels} | options)

    def add_nodes(self, *names, **options):
        self.plane.add(*(self.node(name, **options) for name in names))

    def submit(self, *names, gpus=1, **options):
        self.plane.add(*(self.pod(name, gpus, **options) for name in names))

    def run(self, *names, **options):
        """Submit pods and wait until they are bound and running."""
        self.submit(*names, **options)
        for name in names:
            eventually(lambda name=name: self.get(name)["status"]["phase"], "Running")

    def refused(self, name, reason, **options):
        """Submit a pod and wait until the scheduler gives this reason for it."""
        self.submit(name, **options)
        self.await_reason(name, reason)

    def await_reason(self, name, reason):
        def shown():
            pod = self.get(name)
            assert not pod["spec"].get("nodeName"), f"{name} was bound"
            return reason if reason in scheduler_message(pod) else scheduler_message(pod)

        eventually(shown, reason)

    def end(self, name):
        self.plane.cluster.delete(f"{self.pods_path}/{name}", {"gracePeriodSeconds": 0})

    def get(self, name):
        return self.plane.cluster.get(f"{self.pods_path}/{name}")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.plane.cluster.items(self.pods_path)}

    def bound(self):
        """Each bound pod's node, by the short name that `add_nodes` was given."""
        nodes = {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}
        return {name: node.removeprefix(f"{self.name}-") for name, node in nodes.items() if node}

    def await_bound(self, *names):
        """Wait until these pods, and no others, are bound."""
        eventually(lambda: set(self.bound()), set(names))

    def woken(self):
        return {name for name, pod in self.pods().items() if WOKEN in pod["metadata"].get("annotations", {})}

    def stored_nodes(self):
        with database(self.portal) as connection:
            return {name for (name,) in connection.execute("SELECT name FROM quotas_node")}

    def recorded(self, name, column):
        """A column of the pod's row in the ledger, or None while it has no row."""
        query = f"SELECT {column} FROM quotas_workload WHERE namespace = ? AND name = ? ORDER BY id DESC"
        with database(self.portal) as connection:
            return next((value for (value,) in connection.execute(query, (self.name, name))), None)
