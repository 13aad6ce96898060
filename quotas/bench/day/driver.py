"""The day's users and kubelets: it submits jobs, ends them on time, and submits evicted ones again."""

import heapq
import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from quotas.bench.day import objects
from quotas.bench.day.excerpt import Excerpt
from quotas.kube.client import Cluster, ClusterError, Json
from quotas.kube.wake import pod_path
from quotas.planner.amounts import GPU
from quotas.replay.jobs import Stretch
from quotas.sandbox import manifests
from quotas.sandbox.pod_feed import PodFeed

THREADS = 4  # for creating pods, and as many for ending them, so that a burst of arrivals holds up no end
CHECK_SECONDS = 1


@dataclass(eq=False)
class _Attempt:
    index: int
    number: int
    queued: float
    names: list[str]
    unbound: set[str]
    started: float | None = None  # when its last pod was bound


class Feed(PodFeed):
    """It stamps each change as it comes."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.changes: queue.SimpleQueue[tuple[float, str, Json]] = queue.SimpleQueue()

    def _receive(self, change: str, pod: Json) -> None:
        self.changes.put((time.time(), change, pod))


class Driver:
    """Its times are the trace's. `start` is the time of day at which the trace's day begins."""

    def __init__(self, cluster: Cluster, excerpt: Excerpt, start: float) -> None:
        self.stretches: list[Stretch] = []
        self.delays: list[float] = []  # in real seconds, from when a call was due until it was answered
        self._cluster, self._excerpt, self._start, self._jobs = cluster, excerpt, start, excerpt.scenario.jobs
        self._creating, self._ending = ThreadPoolExecutor(THREADS), ThreadPoolExecutor(THREADS)
        self._calls: list[Future[None]] = []
        self._attempts: dict[int, _Attempt] = {}
        self._attempt_of: dict[str, _Attempt] = {}
        self._agenda: list[tuple[float, int, int]] = []  # a job, and its attempt that ends, or -1 for its arrival
        for index, job in enumerate(self._jobs):
            if index in excerpt.scenario.under_way:
                self._begin(self._new_attempt(index, 0, job.arrival, objects.pods(excerpt, index, 0)), job.arrival)
            else:
                heapq.heappush(self._agenda, (job.arrival, index, -1))

    def run(self, feed: Feed, check: Callable[[float], None]) -> None:
        """`check` is given the part of the day that is over."""
        end, next_check = self._excerpt.seconds, 0.0
        try:
            while (now := self._in_trace(time.time())) < end:
                while self._agenda and self._agenda[0][0] <= now:
                    self._act(*heapq.heappop(self._agenda))
                if time.time() >= next_check:
                    next_check = time.time() + CHECK_SECONDS
                    self._raise_failures()
                    check(max(0, now / end))
                due = min(self._agenda[0][0] if self._agenda else math.inf, end)
                try:
                    at, change, pod = feed.changes.get(timeout=min((due - now) / self._excerpt.speed, CHECK_SECONDS))
                except queue.Empty:
                    continue
                self._see(min(self._in_trace(at), end), change, pod)
        finally:
            for pool in (self._creating, self._ending):
                pool.shutdown(cancel_futures=True)
        for at, index, number in self._agenda:
            if number < 0:
                self._new_attempt(index, 0, at, [])
        for attempt in list(self._attempts.values()):
            self._close(attempt, end, evicted=False)

    def _in_trace(self, moment: float) -> float:
        return (moment - self._start) * self._excerpt.speed

    def _act(self, at: float, index: int, number: int) -> None:
        if number < 0:
            self._submit(index, 0, at)
        elif (attempt := self._attempts.get(index)) and attempt.number == number:
            self._close(attempt, at, evicted=False)
            for path in self._paths(attempt):
                self._call(self._ending, at, self._succeed, path)

    def _see(self, at: float, change: str, pod: Json) -> None:
        if not (attempt := self._attempt_of.get(pod["metadata"]["name"])):
            return
        if change == "DELETED":
            self._close(attempt, at, evicted=True)
            for path in self._paths(attempt):  # as its controller would, since the others cannot go on alone
                self._call(self._ending, at, self._cluster.delete, path)
            self._submit(attempt.index, attempt.number + 1, at)
        elif pod["spec"].get("nodeName") and attempt.started is None:
            attempt.unbound.discard(pod["metadata"]["name"])
            if not attempt.unbound:
                self._begin(attempt, at)

    def _submit(self, index: int, number: int, at: float) -> None:
        pods = objects.pods(self._excerpt, index, number)
        self._new_attempt(index, number, at, pods)
        for pod in pods:
            self._call(self._creating, at, self._cluster.create, manifests.collection_path(pod), pod)

    def _new_attempt(self, index: int, number: int, at: float, pods: list[Json]) -> _Attempt:
        names = [pod["metadata"]["name"] for pod in pods]
        attempt = self._attempts[index] = _Attempt(index, number, at, names, set(names))
        self._attempt_of.update(dict.fromkeys(names, attempt))
        return attempt

    def _begin(self, attempt: _Attempt, at: float) -> None:
        attempt.started = at
        heapq.heappush(self._agenda, (at + self._jobs[attempt.index].duration, attempt.index, attempt.number))

    def _close(self, attempt: _Attempt, at: float, *, evicted: bool) -> None:
        job, started = self._jobs[attempt.index], at if attempt.started is None else attempt.started
        amount = GPU * sum(alike.copies * alike.gpus for alike in job.pods)
        self.stretches.append(Stretch(attempt.index, job.owner, amount, attempt.queued, started, at, evicted))
        del self._attempts[attempt.index]
        for name in attempt.names:
            del self._attempt_of[name]

    def _paths(self, attempt: _Attempt) -> list[str]:
        return [pod_path(self._jobs[attempt.index].owner, name) for name in attempt.names]

    def _succeed(self, path: str) -> None:
        """A member that is only deleted would be awaited by its gang."""
        try:
            self._cluster.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})
        except ClusterError as error:
            if error.status != 404:  # it was evicted as it ended
                raise

    def _call(self, pool: ThreadPoolExecutor, due: float, call: Callable[..., object], *arguments: object) -> None:
        def make() -> None:
            call(*arguments)
            self.delays.append((self._in_trace(time.time()) - due) / self._excerpt.speed)

        self._calls.append(pool.submit(make))

    def _raise_failures(self) -> None:
        calls, self._calls = self._calls, []
        for call in calls:
            if call.done():
                call.result()
            else:
                self._calls.append(call)
