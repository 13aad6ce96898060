"""Until when the watcher has seen all that happened. A pod that ends during a gap gets an estimated end."""

import time
from collections.abc import Collection

from quotas.kube.client import WATCH_SECONDS

GAP_SECONDS = 3  # without a look at the events, as when the process is frozen
CATCH_UP_SECONDS = 2  # for the watches to deliver what piled up


class Gaps:
    def __init__(self) -> None:
        self._looked_at = self._up_to_date_at = time.monotonic()
        self._behind_until = 0.0

    def note_look(self, *, emptied: bool) -> bool:
        """Call when events are taken, saying whether they were all. True if they may be from a gap."""
        now = time.monotonic()
        if now > self._looked_at + GAP_SECONDS:
            self._behind_until = now + CATCH_UP_SECONDS
        late, self._looked_at = now > self._up_to_date_at + GAP_SECONDS, now
        if emptied and now >= self._behind_until:
            self._up_to_date_at = now
        return late

    def seconds_unseen(self, heard_at: Collection[float]) -> float:
        """`heard_at` is for each watch. One that is quiet has nothing to tell, until it outlives its timeout."""
        now = time.monotonic()
        return now - min([self._up_to_date_at, *(at for at in heard_at if now > at + WATCH_SECONDS + GAP_SECONDS)])
