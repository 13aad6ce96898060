"""Every part is killed and restored under a stream of pods, on PostgreSQL and Redis, with the webhooks failing open."""

import base64
import os
import signal
import ssl
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest
import urllib3

from quotas.kube import webhooks
from quotas.kube.formats.webhooks import WEBHOOKS_NAME, configurations
from quotas.sandbox import manifests, stores
from quotas.sandbox.control_plane import ControlPlane
from quotas.sandbox.kubelet import Kubelet
from quotas.sandbox.portal import COMMAND, Portal
from quotas.sandbox.processes import HOST, answers, free_port, require_running, spawn_logged, wait_until_ready
from tests.cluster.harness import eventually, frozen, renamed, usage
from tests.cluster.traffic import PODS, Judge, Rivals, Stream, gpus_of, is_bound, is_live, repeating

TEAMS = ("solo", "left", "right")
PARENTS = {"left": "parent", "right": "parent"}
LIMITS = {("solo", "a100"): 3, ("parent", "any"): 5, ("left", "any"): 3, ("right", "any"): 3}
SCHEDULERS = ("default-scheduler", "second")
WATCHERS = ("watcher-1", "watcher-2")

# A watch can expire only between two requests, so the watchers make short ones.
WATCH_SECONDS = 2
SHORT_WATCHES = (
    f"import runpy, quotas.kube.client as client; client.WATCH_SECONDS = {WATCH_SECONDS}; "
    "runpy.run_module('portal', run_name='__main__')"
)


class Site:
    """The portal's processes, each on its own and with nothing to restart it."""

    def __init__(self, directory, cleanup):
        self.postgres = cleanup.enter_context(stores.postgres_server(directory / "servers"))
        self.redis = cleanup.enter_context(stores.redis_server(directory / "servers"))
        self.plane = ControlPlane(directory / "plane", watch_cache=False)
        settings = {
            "GPUQUOTA_DATABASE_URL": self.postgres.url,
            "GPUQUOTA_BROKER_URL": self.redis.url,
            "GPUQUOTA_HOLD_SECONDS": "8",  # also how long a pod that only the webhook saw stays in the ledger
            "GPUQUOTA_STARVATION_SECONDS": "1",
        }
        self.portal = portal = Portal(directory / "portal", self.plane.kubeconfig, settings)
        self.processes, self.saved, self._second_port = {}, [], free_port()
        self._certificates = directory / "certificates"
        self._commands = {
            "web": [*COMMAND, "web", f"--port={portal.port}"],
            "api-1": [*COMMAND, "scheduler-api", f"--port={portal.extender_port}"],
            "api-2": [*COMMAND, "scheduler-api", f"--port={self._second_port}"],
            "webhook": [*COMMAND, "webhook", f"--port={portal.webhook_port}", f"--cert-dir={self._certificates}"],
            "worker": [*COMMAND, "worker", "--beat"],
            **{name: [sys.executable, "-P", "-c", SHORT_WATCHES, "watch"] for name in WATCHERS},
        }
        webhooks.write_pair(self._certificates, webhooks.new_certificate(HOST))
        cleanup.callback(portal.kill)
        migration = portal.spawn("migrate")
        self.cluster = cleanup.enter_context(self.plane).cluster
        assert migration.wait() == 0, self.log("migrate").read_text()
        cleanup.enter_context(Kubelet(self.cluster))
        self.judge = Judge(self.cluster, LIMITS, PARENTS)
        self.stream = Stream(self.cluster, self.judge, TEAMS, SCHEDULERS)
        self.rivals = Rivals(self.cluster, self.judge)
        cleanup.enter_context(repeating(self.judge.follow, 0.05))
        cleanup.callback(lambda: self.kill(*self.processes))
        self.start(*self._commands)
        self.token = portal.output("token", "create", "--admin", "tester").strip()
        self._wire_cluster()
        self._add_teams()

    def _wire_cluster(self):
        self.plane.add(*map(manifests.namespace, (*TEAMS, *Rivals.TEAMS)))
        self.plane.add(*(manifests.node(f"{Rivals.MODEL}-{number}", 2, Rivals.MODEL) for number in (1, 2)))
        self.plane.add(*(manifests.node(f"{model}-1", 32, model) for model in ("a100", "t4")))
        bundle = base64.b64encode((self._certificates / webhooks.CERTIFICATE).read_bytes()).decode()
        url = f"https://{HOST}:{self.portal.webhook_port}"
        hooks = configurations(
            WEBHOOKS_NAME, lambda path: {"url": url + path, "caBundle": bundle}, own_namespace="gpuquota"
        )
        webhooks.register(self.cluster, hooks)
        config = self.portal.scheduler_config()
        self.plane.start_scheduler(config)
        second = config.replace(self.portal.extender_url, f"http://{HOST}:{self._second_port}")
        self.plane.start_scheduler(renamed(second, SCHEDULERS[1]))
        self.await_ready()

    def _add_teams(self):
        """Each has a pod that stays, and one pod never fits, so that a settled ledger is not an empty one."""
        for (team, model), limit in LIMITS.items():
            spec = {"name": team, "namespaces": [team], "quotas": [{"model": model, "limit": limit}]}
            assert self.call("POST", "teams/", spec | {"parent": PARENTS.get(team)}).status == 201
        for team in Rivals.TEAMS:
            spec = {"name": team, "namespaces": [team], "quotas": [{"model": Rivals.MODEL}]}
            assert self.call("POST", "teams/", spec).status == 201
        self.plane.add(*(manifests.pod("resident", team, products=["a100"]) for team in TEAMS))
        eventually(lambda: len(self.judge.bound), len(TEAMS))
        self.plane.add(manifests.pod("too-large", "left", 4))

    def log(self, name):
        return self.portal.directory / f"{name}.log"

    def start(self, *names):
        for name in names:
            self.processes[name] = spawn_logged(self._commands[name], self.log(name), env=self.portal.env)

    def kill(self, *names):
        for process in map(self.processes.pop, names):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def await_ready(self):
        tls = ssl.create_default_context(cafile=self._certificates / webhooks.CERTIFICATE)
        for name, url in {
            "web": self.portal.url,
            "api-1": self.portal.extender_url,
            "api-2": f"http://{HOST}:{self._second_port}",
            "webhook": f"https://{HOST}:{self.portal.webhook_port}",
        }.items():
            wait_until_ready(self.processes[name], self.log(name), lambda url=url: answers(f"{url}/readyz", tls))

    def call(self, method, route, body=None):
        headers = {"Authorization": f"Bearer {self.token}"} | ({"If-Match": "*"} if method == "PATCH" else {})
        url = f"{self.portal.url}/api/v1/{route}"
        return urllib3.request(method, url, json=body, headers=headers, timeout=60, retries=False)

    def save(self):
        """Try an edit, and remember it if the portal said that it was saved."""
        name = f"saved-{len(self.saved)}"
        status = self.call("POST", "teams/", {"name": name}).status
        self.saved += [name] if status == 201 else []
        return status

    def raise_limit(self):
        limit = self.judge.limits["solo", "a100"] + 1
        self.judge.raise_limit("solo", "a100", limit)
        assert self.call("PATCH", "teams/solo/", {"quotas": [{"model": "a100", "limit": limit}]}).status == 200
        return limit

    def query(self, text):
        with psycopg.connect(self.postgres.url) as connection:
            return connection.execute(text).fetchall()

    def leader(self):
        ((name,),) = self.query("SELECT watcher FROM quotas_ledger")
        return next((key for key, process in self.processes.items() if f":{process.pid}:" in name), None)

    def await_binding(self, wanted=lambda pod: True):
        seen = len(self.judge.bound)
        eventually(lambda: self.judge.faults or any(map(wanted, self.judge.bound[seen:])))
        assert not self.judge.faults

    def run_cpu_pod(self, name):
        self.plane.add(manifests.pod(name, "solo", 0))
        eventually(lambda: is_bound(self.cluster.get(f"/api/v1/namespaces/solo/pods/{name}")))

    @contextmanager
    def under_load(self):
        """The block must restore what it kills. Afterwards everything has to settle with no further help."""
        with self.stream.flowing(), self.rivals.flowing():
            self.await_binding()
            eventually(lambda: self.query("SELECT 1 FROM quotas_workload WHERE reserved_for = 'kept' AND gang != ''"))
            yield
            self.await_ready()
            # A limit that was never reached would prove nothing.
            eventually(lambda: [key for key, limit in LIMITS.items() if self.judge.peaks[key] < limit], [])
        restored_at = time.monotonic()
        self.judge.catch_up()
        eventually(self._unsettled, ["too-large"])
        self._check_ledger()
        self._check_policy()
        print(f"settled {time.monotonic() - restored_at:.1f} s after recovery; {len(self.judge.bound)} pods bound")
        self.judge.catch_up()
        for name, process in self.processes.items():
            require_running(process, self.log(name))

    def _unsettled(self):
        names = ((pod["metadata"]["name"], is_bound(pod)) for pod in self.judge.live.values())
        return [name for name, bound in names if name.startswith("short-") or not bound]

    def _check_ledger(self):
        pods = [pod for pod in self.cluster.items(PODS) if gpus_of(pod) and is_live(pod)]
        rows = {(pod["metadata"]["uid"], "running" if is_bound(pod) else "waiting") for pod in pods}
        eventually(lambda: set(self.query("SELECT uid, state FROM quotas_workload WHERE state != 'ended'")), rows)
        eventually(lambda: self.query("SELECT name FROM quotas_workload WHERE planned_node != ''"), [])
        used = self.judge.used()
        for team, model in LIMITS:
            (row,) = usage(self.portal, self.token, team)["quotas"]
            assert (row["running"], row["held"], row["reserved"]) == (used[team, model], 0, 0), team

    def _check_policy(self):
        teams = self.call("GET", "policy/").json()["teams"]
        assert {team["name"] for team in teams} >= set(self.saved)
        limits = {(team["name"], row["model"]): row.get("limit") for team in teams for row in team.get("quotas", ())}
        assert {row: limit for row, limit in limits.items() if limit is not None} == self.judge.limits

        def published(namespace, name):
            return str(self.cluster.find(f"/api/v1/namespaces/{namespace}/configmaps/{name}"))

        eventually(lambda: f"limit: {limits['solo', 'a100']}" in published("solo", "gpu-quota"))
        eventually(lambda: [name for name in self.saved if name not in published("gpuquota", "gpuquota-policy")], [])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Site(tmp_path_factory.mktemp("faults"), cleanup)


def test_redis_and_the_stateless_processes_crash(site):
    with site.under_load():
        site.redis.kill()
        site.kill("worker", "webhook", "api-2")
        site.start("worker")  # it must also start without a broker
        limit = site.raise_limit()
        assert site.save() == 201
        site.kill("web")
        site.start("web", "api-2")
        site.await_binding(lambda pod: not site.judge.was_gated(pod))
        site.kill("api-1")
        site.start("webhook", "api-1")
        site.run_cpu_pod("without-the-extender")
        eventually(lambda: site.judge.peaks["solo", "a100"] >= limit)
        site.redis.start()


def test_a_standby_takes_over_and_its_watch_expires(site):
    with site.under_load():
        leader = eventually(site.leader)
        (standby,) = set(WATCHERS) - {leader}
        site.kill(leader)
        killed_at = time.monotonic()
        assert site.save() == 201
        eventually(site.leader, standby)
        print(f"the standby had the lease after {time.monotonic() - killed_at:.1f} s")
        site.await_binding(site.judge.was_gated)
        print(f"a gated pod was bound after {time.monotonic() - killed_at:.1f} s")

        with frozen(site.processes[standby].pid):
            time.sleep(WATCH_SECONDS + 2)
            # Only a new list can tell the watcher of this.
            site.cluster.delete("/api/v1/namespaces/right/pods/resident", {"gracePeriodSeconds": 0})
            site.judge.catch_up()
            site.plane.compact(site.judge.version)
        eventually(lambda: f"The watch of {PODS} expired" in site.log(standby).read_text())
        site.start(leader)


def test_replicas_outlive_postgresql_redis_and_the_api_server(site):
    with site.under_load():
        assert site.save() == 201
        site.postgres.kill()
        site.redis.kill()
        assert site.save() == 503
        site.run_cpu_pod("without-the-database")
        submitted = len(site.judge.born_gated)
        eventually(lambda: len(site.judge.born_gated) > submitted + 5)
        site.postgres.start()
        site.await_binding()

        site.plane.kill_apiserver()
        eventually(site.save, 201)
        site.redis.start()
        site.plane.start_apiserver()
        site.judge.catch_up()


def test_the_judge_sees_a_limit_passed_for_one_event(site):
    judge = Judge(site.cluster, LIMITS, PARENTS)
    for version, (change, team) in enumerate([("ADDED", "left"), ("ADDED", "right"), ("DELETED", "left")], 1):
        pod = manifests.pod("pod", team, 3, node_name="t4-1") | {"status": {"phase": "Running"}}
        pod["metadata"] |= {"uid": team, "resourceVersion": str(version)}
        judge.see(change, pod)
    assert judge.faults == ["parent uses 6 any of 5 at version 2"]
