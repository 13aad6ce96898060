"""Calls to the API server that run beside the watcher's loop, so that one which hangs or fails holds up no other."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from typing import Generic, NamedTuple, TypeVar

from quotas.kube.client import ClusterError
from quotas.ledger.upkeep import Busy

log = logging.getLogger(__name__)

MOST_PER_NAMESPACE = 25  # a broken admission policy often fails all the pods of one namespace
LONGEST_PAUSE_SECONDS = 30

Subject = TypeVar("Subject")
Answer = TypeVar("Answer")
Key = tuple[str, str]
"""A namespace, and what tells subjects apart within it, such as a pod's UID."""


class _Failure(NamedTuple):
    attempts: int
    retry_at: float


class RunningCalls(Generic[Subject, Answer]):
    """Of one kind. The ledger keeps asking for a call until its answer is stored, so nothing is queued for a retry."""

    def __init__(self, threads: Executor, call: Callable[[Subject], Answer], key: Callable[[Subject], Key]) -> None:
        self._threads, self._call, self._key = threads, call, key
        self._running: dict[Key, tuple[Subject, Future[Answer]]] = {}
        self._failures: dict[Key, _Failure] = {}

    def start(self, subjects: Iterable[Subject]) -> None:
        """Leaves out those that are being called about, or whose last call failed a moment ago."""
        skipped = self._skipped()
        for subject in subjects:
            if (key := self._key(subject)) not in skipped:
                skipped.add(key)
                self._running[key] = subject, self._threads.submit(self._call, subject)

    def collect(self) -> list[tuple[Subject, Answer]]:
        """The calls that have been answered. A 401 raises, since it takes fresh credentials to go on."""
        answers = []
        for key in [key for key, (_, future) in self._running.items() if future.done()]:
            subject, future = self._running.pop(key)
            try:
                answers.append((subject, future.result()))
                self._failures.pop(key, None)
            except ClusterError as error:
                if error.status == 401:
                    raise
                self._note_failure(key, error)
        return answers

    def collect_subjects(self, attempts: int | None = None) -> list[Subject]:
        """Those that are done with: answered, or failed in that many attempts."""
        failing = {key: subject for key, (subject, _) in self._running.items() if key in self._failures}
        done = [subject for subject, _ in self.collect()]
        for key, subject in failing.items():
            if attempts and key in self._failures and self._failures[key].attempts >= attempts:
                del self._failures[key]
                done.append(subject)
        return done

    @property
    def busy(self) -> Busy:
        """What a query for more calls must pass over, or it would find the same ones for ever."""
        running = Counter(namespace for namespace, _ in self._running)
        full = {namespace for namespace, count in running.items() if count >= MOST_PER_NAMESPACE}
        return Busy({uid for namespace, uid in self._skipped() if namespace not in full}, full)

    def _skipped(self) -> set[Key]:
        now = time.monotonic()
        self._failures = {
            key: failure
            for key, failure in self._failures.items()
            if key in self._running or now < failure.retry_at + LONGEST_PAUSE_SECONDS
        }
        return {*self._running, *(key for key, failure in self._failures.items() if now < failure.retry_at)}

    def _note_failure(self, key: Key, error: ClusterError) -> None:
        attempts = self._failures.get(key, _Failure(0, 0)).attempts + 1
        pause = min(2 ** min(attempts, 10) / 4, LONGEST_PAUSE_SECONDS)
        self._failures[key] = _Failure(attempts, time.monotonic() + pause)
        log.warning("A call failed, and is not made again for %g s: %s", pause, error)
