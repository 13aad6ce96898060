"""When a job will end: by what it declares, else by how long jobs like it have run."""

from bisect import bisect_right, insort
from collections import defaultdict, deque

from quotas.planner.jobs import Run

REMEMBERED = 200  # runs of each team and size, and of each team
FEWEST = 3  # from fewer that ran at least as long, nothing is concluded


class _Lengths:
    def __init__(self) -> None:
        self.by_age: deque[float] = deque()
        self.ordered: list[float] = []


class RunTimes:
    def __init__(self) -> None:
        self._known: dict[tuple[str, int | None], _Lengths] = defaultdict(_Lengths)

    def note(self, team: str, size: int, seconds: float) -> None:
        for lengths in (self._known[team, size], self._known[team, None]):
            if len(lengths.by_age) == REMEMBERED:
                del lengths.ordered[bisect_right(lengths.ordered, lengths.by_age.popleft()) - 1]
            lengths.by_age.append(seconds)
            insort(lengths.ordered, seconds)

    def end_of(self, run: Run, now: float, quantile: float) -> float | None:
        """`quantile` is from 0 to below 1, among like jobs that got as old as this one. None if it cannot be told."""
        if run.max_run is not None and run.started + run.max_run > now:
            return run.started + run.max_run
        for key in ((run.team, run.size), (run.team, None)):
            if lengths := self._known.get(key):
                first = bisect_right(lengths.ordered, now - run.started)
                if (longer := len(lengths.ordered) - first) >= FEWEST:
                    return run.started + lengths.ordered[first + int(quantile * longer)]
        return None
