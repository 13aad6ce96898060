"""When a hold has had its time."""

from dataclasses import dataclass
from datetime import datetime, timedelta

RENEWAL_TERMS = 5  # a hold is renewed for at most this many times its term


@dataclass(frozen=True)
class HoldTerms:
    normal: timedelta
    slow: timedelta  # for a pod that may wait on volumes, claims or a group

    def term(self, binds_slowly: bool) -> timedelta:
        return self.slow if binds_slowly else self.normal

    def may_renew(self, held_at: datetime, binds_slowly: bool, now: datetime) -> bool:
        return now - held_at < RENEWAL_TERMS * self.term(binds_slowly)

    def is_old(
        self, renewed_at: datetime, binds_slowly: bool, now: datetime, oldest_just_bound: datetime | None
    ) -> bool:
        """`oldest_just_bound` is the earliest renewal among holds that bound within the normal term.

        Binds queue up in the scheduler, so while older holds still bind, this one's turn may yet come.
        """
        queue_moves = oldest_just_bound is not None and oldest_just_bound <= renewed_at
        return now - renewed_at >= self.term(binds_slowly) and not queue_moves
