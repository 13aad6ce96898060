"""Load sections for the tests."""

RANGES = (("avg_5m", "3m", 0.65, 0.2), ("max_avg_1h", "15m", 0.75, 0.3), ("max_avg_1d", "3h", None, 0.5))
_ROWS = [(f"{kind}_usage_{suffix}", *rest) for kind in ("cpu", "mem") for suffix, *rest in RANGES]

CRANE = {
    "syncPolicy": [{"name": name, "period": period} for name, period, _, _ in _ROWS],
    "predicate": [{"name": name, "maxLimitPecent": limit} for name, _, limit, _ in _ROWS if limit],
    "priority": [{"name": name, "weight": weight} for name, _, _, weight in _ROWS],
    "hotValue": [{"timeRange": "5m", "count": 5}, {"timeRange": "1m", "count": 2}],
}
"""The values that crane-scheduler ships."""


def section(periods=None, limits=None, weights=None, hot=None):
    """By default, each metric that has a limit or a weight is read once a minute."""
    limits, weights = limits or {}, weights or {}
    periods = dict.fromkeys(limits | weights, "1m") if periods is None else periods
    return {
        "syncPolicy": [{"name": name, "period": period} for name, period in periods.items()],
        "predicate": [{"name": name, "maxLimitPecent": limit} for name, limit in limits.items()],
        "priority": [{"name": name, "weight": weight} for name, weight in weights.items()],
        "hotValue": [{"timeRange": span, "count": count} for span, count in (hot or {}).items()],
    }
