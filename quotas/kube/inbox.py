"""Events on their way from the feeds to the ledger, in batches: a filter call that meets a write must decide again."""

import time
from contextlib import suppress
from queue import Empty, Queue

from quotas.kube.feeds import CLAIMS, NAMESPACES, PODS, Seen
from quotas.kube.formats.objects import PodObject

BATCH = 250  # events per transaction, so that the filter never waits long for the lock
BACKLOG = 10_000
STREAM_SECONDS = 0.25  # between batches, once events keep coming
URGENT_SECONDS = 0.02  # the same, for an event that may let a pod start
AT_ONCE = 4  # batches after a lull


class Inbox:
    def __init__(self) -> None:
        self.events: Queue[Seen] = Queue(BACKLOG)
        self._due = self._taken_at = 0.0

    def next_batch(self, patience: float) -> list[Seen]:
        """Empty if no event comes in that time."""
        batch: list[Seen] = []
        until, due = time.monotonic() + patience, self._due
        with suppress(Empty):
            while len(batch) < BATCH:
                batch.append(self.events.get(timeout=max(0, until - time.monotonic())))
                until = due = min(due, self._taken_at + URGENT_SECONDS) if _is_urgent(batch[-1]) else due
        if batch:
            self._taken_at = now = time.monotonic()
            self._due = min(max(self._due, now - AT_ONCE * STREAM_SECONDS), now) + STREAM_SECONDS
        return [seen for seen in batch if not seen.feed.closed.is_set()]  # a newer list has replaced those


def _is_urgent(seen: Seen) -> bool:
    if seen.feed.kind is not PODS:
        return seen.feed.kind in (CLAIMS, NAMESPACES)  # a pod that overtakes its own is refused
    pod: PodObject = seen.item
    return bool(pod.spec.scheduling_gates or ((seen.deleted or pod.is_finished) and pod.spec.requests()))
