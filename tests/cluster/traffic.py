"""A steady stream of pods, and a judge of limits that knows only what the API server's watch tells it."""

import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import msgspec

from quotas.kube.client import ClusterError
from quotas.kube.formats.gang_names import GANG, GANG_SIZE
from quotas.sandbox import manifests
from tests.cluster.harness import eventually

PODS = "/api/v1/pods"
PAUSE_SECONDS = 0.15
LONGEST_LINE = 3


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get(manifests.GPU, 0))


def is_bound(pod):
    return bool(pod["spec"].get("nodeName"))


def is_live(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


@contextmanager
def repeating(step, pause):
    """Call `step` in a thread until the block ends."""
    stopping = threading.Event()

    def repeat():
        while not stopping.wait(pause):
            step()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


class Judge:
    """Checks every limit after every event. It never lists, so a gap in the events is an error and not a repair.

    A namespace has its team's name, and a node's name starts with its model. `limits` is by (team, model).
    """

    def __init__(self, cluster, limits, parents):
        self._cluster, self._parents = cluster, parents
        self.version = self._newest_version()
        self._limits = [(0, limits)]  # each with the version after which it holds
        self.live = {}  # by UID; replaced and never changed, as other threads read it
        self.peaks, self.faults = Counter(), []
        self.born_gated, self.bound = {}, []

    def raise_limit(self, team, model, limit):
        self._limits.append((int(self._newest_version()), self.limits | {(team, model): limit}))

    @property
    def limits(self):
        return self._limits[-1][1]

    def follow(self):
        try:
            for event in self._cluster.watch(PODS, self.version, seconds=2):
                pod = msgspec.json.decode(event.object)
                if event.type != "BOOKMARK":
                    self.see(event.type, pod)
                self.version = pod["metadata"]["resourceVersion"]
        except ClusterError as error:
            if error.status == 410:
                self.faults.append(f"a gap in the events: {error}")

    def see(self, change, pod):
        uid, version = pod["metadata"]["uid"], int(pod["metadata"]["resourceVersion"])
        if not gpus_of(pod):
            return
        self.born_gated.setdefault(uid, "schedulingGates" in pod["spec"])
        if is_bound(pod) and uid in self.live and not is_bound(self.live[uid]):
            self.bound.append(pod)
        others = {key: other for key, other in self.live.items() if key != uid}
        self.live = others | ({uid: pod} if change != "DELETED" and is_live(pod) else {})
        limits = next(limits for since, limits in reversed(self._limits) if since < version)
        used = self.used()
        self.peaks |= used
        for (team, model), gpus in used.items():
            limit = limits.get((team, model))
            if limit is not None and gpus > limit:
                self.faults.append(f"{team} uses {gpus} {model} of {limit} at version {version}")
        members = [(other["metadata"].get("labels", {}).get(GANG), is_bound(other)) for other in self.live.values()]
        if len(torn := {gang for gang, bound in members if gang and bound and (gang, False) in members}) > 1:
            self.faults.append(f"{sorted(torn)} are each bound in part at version {version}")

    def was_gated(self, pod):
        return self.born_gated[pod["metadata"]["uid"]]

    def used(self):
        used = Counter()
        for pod in filter(is_bound, self.live.values()):
            own, model = pod["metadata"]["namespace"], pod["spec"]["nodeName"].split("-")[0]
            for team in filter(None, (own, self._parents.get(own))):
                used.update({(team, model): gpus_of(pod), (team, "any"): gpus_of(pod)})
        return used

    def catch_up(self):
        """Wait until it has seen all that happened before this call."""
        marker = manifests.pod("", "default", 0, scheduler="absent") | {"metadata": {"generateName": "marker-"}}
        version = int(self._cluster.create("/api/v1/namespaces/default/pods", marker)["metadata"]["resourceVersion"])
        eventually(lambda: self.faults or int(self.version) >= version)
        assert not self.faults, self.faults

    def _newest_version(self):
        return self._cluster.get(PODS, limit=1)["metadata"]["resourceVersion"]


class Stream:
    """Short pods, faster than the limits let them run. The last in a long line is withdrawn, so that it drains soon."""

    def __init__(self, cluster, judge, teams, schedulers):
        self._cluster, self._judge, self._teams, self._schedulers = cluster, judge, teams, schedulers
        self._numbers = count()

    def flowing(self):
        return repeating(self._submit, PAUSE_SECONDS)

    def _submit(self):
        number = next(self._numbers)
        team, scheduler = (choices[number % len(choices)] for choices in (self._teams, self._schedulers))
        path = f"/api/v1/namespaces/{team}/pods"
        waiting = [pod["metadata"] for pod in self._judge.live.values() if not is_bound(pod)]
        line = sorted(pod["name"] for pod in waiting if pod["namespace"] == team and pod["name"].startswith("short-"))
        pod = manifests.pod(f"short-{number:05}", team, 1 if number % 5 else 2, scheduler=scheduler, run_seconds=2)
        with suppress(ClusterError):  # the API server is one of the things that crash
            for name in line[LONGEST_LINE - 1 :]:
                self._cluster.delete(f"{path}/{name}")
            self._cluster.create(path, pod)


class Rivals:
    """Gangs that each need both nodes of a model, against single pods of another team. So room is kept for them."""

    TEAMS, MODEL = ("gangs", "singles"), "l4"

    def __init__(self, cluster, judge):
        self._cluster, self._judge = cluster, judge
        self._numbers, self._unsent = count(), []

    @contextmanager
    def flowing(self):
        with repeating(self._submit, 0.3):
            yield
        eventually(self._send, [])

    def _submit(self):
        number, options = next(self._numbers), {"products": [self.MODEL], "run_seconds": 1}
        waiting = Counter(pod["metadata"]["namespace"] for pod in self._judge.live.values() if not is_bound(pod))
        if not self._unsent and waiting["singles"] < 2:
            self._unsent.append(manifests.pod(f"short-{number}", "singles", **options | {"run_seconds": 3}))
        if len(self._unsent) < 2 and waiting["gangs"] < 3 and number % 3 == 0:
            labels = {GANG: f"gang-{number}", GANG_SIZE: "2"}
            self._unsent += [manifests.pod(f"short-{number}-{n}", "gangs", 2, labels=labels, **options) for n in "ab"]
        self._send()

    def _send(self):
        """A gang must become whole, although the API server crashes."""
        for pod in list(self._unsent):
            try:
                self._cluster.create(manifests.collection_path(pod), pod)
            except ClusterError as error:
                if error.status != 409:
                    break
            self._unsent.remove(pod)
        return self._unsent
