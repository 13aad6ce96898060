"""Judging nodes by measured load, with crane's thresholds and score. What is not known counts against no node."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from statistics import fmean

from quotas.policy.fields import seconds_in
from quotas.policy.spec import Load

GRACE = timedelta(minutes=5)  # how long a reading outlives its period
RETRY = timedelta(seconds=15)
HOT_PENALTY = 0.1
MAX_BINDINGS = 1024  # as in crane; it bounds the count that the scheduler waits for
NODE_LABELS = ("node", "hostname", "Hostname")

Values = Mapping[str, float]
"""One metric's fraction for each node that has one."""

Series = tuple[Mapping[str, str], float]
"""Labels, and a value in percent."""


def periods(load: Load) -> dict[str, timedelta]:
    """The metrics that are read. Of a name given twice, the first period above zero holds."""
    found: dict[str, timedelta] = {}
    for metric in load.sync_policy:
        if seconds := seconds_in(metric.period):
            found.setdefault(metric.name, timedelta(seconds=seconds))
    return found


def limits(load: Load) -> dict[str, float]:
    found: dict[str, float] = {}
    for metric in load.predicate:
        if limit := float(metric.max_limit_pecent):
            found[metric.name] = min(limit, found.get(metric.name, limit))
    return found


def weights(load: Load) -> dict[str, float]:
    found: dict[str, float] = {}
    for metric in load.priority:
        if weight := float(metric.weight):
            found[metric.name] = found.get(metric.name, 0) + weight
    return found


def windows(load: Load) -> list[tuple[timedelta, int]]:
    """Each time range, with the number of bindings in it that make one point of hot value."""
    return [
        (timedelta(seconds=seconds), hot.count) for hot in load.hot_value if (seconds := seconds_in(hot.time_range))
    ]


def is_fresh(period: timedelta | None, read_at: datetime | None, now: datetime) -> bool:
    return period is not None and read_at is not None and now < read_at + period + GRACE


def is_due(period: timedelta, tried_at: datetime, failed: bool, now: datetime) -> bool:
    return now >= tried_at + (min(period, RETRY) if failed else period)


def over_limit(limit_of: Mapping[str, float], readings: Mapping[str, Values]) -> dict[str, str]:
    """Each node with the first metric that it exceeds."""
    over: dict[str, str] = {}
    for metric, limit in limit_of.items():
        for node, value in readings.get(metric, {}).items():
            if value > limit:
                over.setdefault(node, metric)
    return over


class Headroom:
    """The weighted share of each node that is idle. A value that a node lacks is taken as the others' mean."""

    def __init__(self, weight_of: Mapping[str, float], readings: Mapping[str, Values]) -> None:
        known = [(weight, readings[metric]) for metric, weight in weight_of.items() if readings.get(metric)]
        total = sum(weight for weight, _ in known)
        terms = [(weight / total, values, fmean(values.values())) for weight, values in known]
        self._typical = 1 - sum(share * mean for share, _, mean in terms)
        self._of_node = {
            node: 1 - sum(share * values.get(node, mean) for share, values, mean in terms)
            for node in {node for _, values in known for node in values}
        }

    def score(self, node: str, hot: int) -> float:
        return max(0.0, self._of_node.get(node, self._typical) - hot * HOT_PENALTY)


def hot_value(ranges: Sequence[tuple[timedelta, int]], bindings: Sequence[int]) -> int:
    """`bindings` has the node's count for each range."""
    return sum(bound // count for (_, count), bound in zip(ranges, bindings, strict=True))


class NodeFinder:
    """Tells which node a series is about."""

    def __init__(self, addresses: Mapping[str, Sequence[str]]) -> None:
        claims = Counter(address for known in addresses.values() for address in set(known))
        self._nodes = {address: node for node, known in addresses.items() for address in known if claims[address] == 1}
        self._nodes |= {node: node for node in addresses}

    def node_of(self, labels: Mapping[str, str]) -> str | None:
        instance = labels.get("instance", "")
        host = instance.rpartition(":")[0].strip("[]")
        # Labels first: one exporter may report on other nodes than the one that it runs on.
        names = (*(labels.get(label, "") for label in NODE_LABELS), instance, host)
        return next((self._nodes[name] for name in names if name in self._nodes), None)

    def values(self, series: Iterable[Series]) -> dict[str, float]:
        """Of several series, as from a node's cards, the highest counts. NaN, infinite or negative is no value."""
        found: dict[str, float] = {}
        for labels, percent in series:
            if 0 <= percent < math.inf and (node := self.node_of(labels)):
                found[node] = max(found.get(node, 0.0), round(min(percent, 1e12) / 100, 5))
        return found
