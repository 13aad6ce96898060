"""A value that changes over time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Generic, TypeVar

from quotas.common.periods import Period

Value = TypeVar("Value")


class Timeline(Generic[Value]):
    """A value that changes in steps. Where entries overlap, the later in the list holds."""

    def __init__(self, entries: Sequence[tuple[datetime, datetime | None, Value]] = ()) -> None:
        self.changes = sorted({moment for since, until, _ in entries for moment in (since, until) if moment})
        self._values: list[Value | None] = [None] * (len(self.changes) + 1)
        for since, until, value in entries:
            first = bisect_right(self.changes, since)
            end = bisect_right(self.changes, until) if until else len(self._values)
            self._values[first:end] = [value] * (end - first)

    def at(self, moment: datetime) -> Value | None:
        return self._values[bisect_right(self.changes, moment)]

    def steps(self, period: Period) -> Iterator[tuple[Period, Value | None]]:
        for since, until in pairwise([period.since, *between(self.changes, *period), period.until]):
            yield Period(since, until), self.at(since)

    def simplified(self) -> "Timeline[Value]":
        """Without the steps that change nothing. For a value that, once it is set, is never unset."""
        steps = zip(self.changes, pairwise(self._values), strict=True)
        return Timeline([(at, None, new) for at, (old, new) in steps if new is not None and new != old])


def between(moments: Sequence[datetime], since: datetime, until: datetime) -> Sequence[datetime]:
    return moments[bisect_right(moments, since) : bisect_left(moments, until)]
