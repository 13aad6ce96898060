"""When a hold has had its time."""

from dataclasses import dataclass
from datetime import datetime, timedelta

MOST_TIMEOUTS = 5  # a hold is renewed for at most this many times its timeout


@dataclass(frozen=True)
class HoldTimeouts:
    normal: timedelta
    slow: timedelta  # for a pod that may wait on volumes, claims or a group

    def timeout(self, binds_slowly: bool) -> timedelta:
        return self.slow if binds_slowly else self.normal

    def may_renew(self, held_at: datetime, binds_slowly: bool, now: datetime) -> bool:
        return now - held_at < MOST_TIMEOUTS * self.timeout(binds_slowly)

    def is_old(
        self, renewed_at: datetime, binds_slowly: bool, now: datetime, oldest_just_bound: datetime | None
    ) -> bool:
        """`oldest_just_bound` is the earliest renewal among holds that bound within the normal timeout.

        Binds queue up in the scheduler, so while older holds still bind, this one's turn may yet come.
        """
        queue_moves = oldest_just_bound is not None and oldest_just_bound <= renewed_at
        return now - renewed_at >= self.timeout(binds_slowly) and not queue_moves
