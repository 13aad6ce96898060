"""200 pods at once, through two schedulers that each call a scheduler API process of their own."""

from collections import Counter
from contextlib import ExitStack

import msgspec
import pytest

from quotas.sandbox import stores
from quotas.sandbox.processes import HOST, answers, free_port
from tests.cluster.harness import eventually, frozen, renamed, scheduler_message, usage

SCHEDULERS = ("one", "two")
PODS_PER_TEAM = 50
ALLOWED = {"by-model a100": 15, "by-model t4": 20, "a100-only a100": 30, "siblings": 65}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def portal_settings(request, tmp_path_factory):
    if request.param == "sqlite":
        yield {}
        return
    directory = tmp_path_factory.mktemp("servers")
    with stores.postgres(directory) as database, stores.redis(directory) as broker:
        yield {"GPUQUOTA_DATABASE_URL": database, "GPUQUOTA_BROKER_URL": broker}


class Site:
    def __init__(self, plane, portal):
        self.portal, self._second_port = portal, free_port()
        self.start_second_api()
        config = portal.scheduler_config()
        configs = [config, config.replace(portal.extender_url, f"http://{HOST}:{self._second_port}")]
        assert configs[0] != configs[1]
        self.schedulers = [plane.start_scheduler(renamed(*pair)) for pair in zip(configs, SCHEDULERS, strict=True)]

    def start_second_api(self):
        self.portal.spawn("scheduler-api", f"--port={self._second_port}")
        eventually(lambda: answers(f"http://{HOST}:{self._second_port}/readyz"))


@pytest.fixture(scope="module")
def site(plane, portal):
    site = Site(plane, portal)
    yield site
    for scheduler in site.schedulers:
        scheduler.kill()


class Burst:
    """Four teams: one limited by model, one to A100, and two siblings whose parent's limit bites before theirs."""

    def __init__(self, site, cases, token):
        self.site, self.cases, self.token = site, cases, token
        self.by_model, self.a100_only, *self.siblings = cases
        self.plane, self.parent = self.by_model.plane, f"{self.by_model.name}-parent"
        teams = [self.by_model.team(a100=15, t4=20), self.a100_only.team(a100=30)]
        teams += [{"name": self.parent, "quotas": [{"model": "any", "limit": 65}]}]
        site.portal.apply({"teams": teams + [case.team(any=40) | {"parent": self.parent} for case in self.siblings]})
        self.by_model.add_nodes(*(f"{model}-{number}" for model in ("a100", "t4") for number in range(20)))

    def send(self):
        """Both schedulers find all their pods at the same moment. Returns the version to watch bindings from."""
        pods = [
            case.pod(f"pod-{number}", scheduler=SCHEDULERS[number % 2], node_selector=self.by_model.labels)
            for number in range(PODS_PER_TEAM)
            for case in self.cases
        ]
        with ExitStack() as stack:
            for scheduler in self.site.schedulers:
                stack.enter_context(frozen(scheduler.pid))
            self.plane.add(*pods)
            return self.plane.cluster.get("/api/v1/pods", limit=1)["metadata"]["resourceVersion"]

    def pods(self):
        return [pod for case in self.cases for pod in case.pods().values()]

    def bound(self):
        counts = Counter(siblings=sum(len(case.bound()) for case in self.siblings))
        for label, case in (("by-model", self.by_model), ("a100-only", self.a100_only)):
            counts.update(f"{label} {node.split('-')[-2]}" for node in case.bound().values())
        return counts

    def undecided(self):
        unbound = [pod for pod in self.pods() if not pod["spec"].get("nodeName")]
        return {message for message in map(scheduler_message, unbound) if "has no room for 1 more" not in message}

    def ledger(self):
        teams = (self.by_model.name, self.a100_only.name, self.parent)
        rows = [row for team in teams for row in usage(self.site.portal, self.token, team)["quotas"]]
        return sorted((row["running"], row["held"], row["reserved"]) for row in rows)

    def check_outcome(self):
        # No pod ends, so a limit that was passed at any moment is still passed at the end.
        eventually(lambda: self.bound().total() >= sum(ALLOWED.values()))
        eventually(self.undecided, set())
        assert self.bound() == ALLOWED
        eventually(self.ledger, [(gpus, 0, 0) for gpus in sorted(ALLOWED.values())])
        assert self.bound() == ALLOWED
        assert all(len(case.bound()) <= 40 for case in self.siblings)
        assert {pod["spec"]["schedulerName"] for pod in self.pods() if pod["spec"].get("nodeName")} == set(SCHEDULERS)


@pytest.fixture
def burst(site, new_case, token):
    return Burst(site, [new_case() for _ in range(4)], token)


def test_a_burst_binds_exactly_what_the_limits_allow(burst):
    burst.send()
    burst.check_outcome()


def await_bindings(cluster, version, count):
    """From a watch, since polling could miss a burst that is over in a second or two."""
    bound = set()
    for event in cluster.watch("/api/v1/pods", version):
        pod = msgspec.json.decode(event.object)
        if pod.get("spec", {}).get("nodeName"):
            bound.add(pod["metadata"]["uid"])
        if len(bound) == count:
            return
    pytest.fail(f"only {len(bound)} pods were bound")


def test_a_portal_killed_in_mid_burst_binds_exactly_the_same(burst, site, plane, portal):
    await_bindings(plane.cluster, burst.send(), 10)
    portal.kill()
    eventually(lambda: any("connection refused" in message for message in burst.undecided()))
    assert 10 <= burst.bound().total() < sum(ALLOWED.values()), "the kill missed the burst"
    portal.start()
    site.start_second_api()
    burst.check_outcome()
