"""What is known of each node's load, and how far each metric can be trusted."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import django_filters as filters
from django.conf import settings
from django.http import QueryDict

from quotas.access.filters import MAX_TEXT, Filters
from quotas.access.rules import Viewer
from quotas.common.paging import Page, paginate
from quotas.ledger import load, state
from quotas.ledger.models.inventory import Node
from quotas.ledger.models.load import MetricReading
from quotas.ledger.overload import overloaded
from quotas.planner import load as rules
from quotas.policy.fields import seconds_in
from quotas.policy.spec import Load

MAX_NAMED = 3


class MetricState(StrEnum):
    FRESH = "fresh"
    STALE = "stale"
    MISSING = "missing"
    NO_PERIOD = "no_period"


@dataclass(frozen=True)
class MetricView:
    name: str
    state: MetricState
    period: str
    limit: float | None
    weight: float | None
    values: rules.Values  # empty unless fresh
    read_at: datetime | None
    error: str

    @property
    def nodes(self) -> int:
        return len(self.values)

    @property
    def words(self) -> list[str]:
        return self.name.split("_")


@dataclass(frozen=True)
class Reading:
    metric: str
    value: float | None
    limit: float | None

    @property
    def over(self) -> bool:
        return self.value is not None and self.limit is not None and self.value > self.limit


@dataclass(frozen=True)
class NodeLoad:
    name: str
    readings: list[Reading]
    overloaded_by: str
    hot_value: int
    score: float | None


@dataclass(frozen=True)
class LoadPage(Page[NodeLoad]):
    metrics: list[MetricView]
    in_use: bool
    has_source: bool
    all_nodes: int
    overloaded_nodes: int


class LoadFilters(Filters):
    q = filters.CharFilter("name", "icontains", max_length=MAX_TEXT, help_text="Part of the node's name.")
    show = filters.ChoiceFilter(
        choices=[(value, value) for value in ("overloaded", "unknown")],
        method="later",
        help_text="Nodes that are over a limit, or that have no fresh value at all.",
    )
    sort = filters.ChoiceFilter(
        choices=[(value, value) for value in ("name", "-name", "score", "-score")],
        method="later",
        help_text="The key to sort by, with - before it for descending.",
    )

    class Meta:
        model = Node
        fields: list[str] = []


def list_load(viewer: Viewer, query: QueryDict) -> LoadPage:
    """Every node, with GPUs or without."""
    ledger = state.read_ledger()
    snapshot, now = state.snapshot_at(ledger), ledger.now
    policy = snapshot.policy_index.policy.load
    rows, chosen = LoadFilters.apply(viewer, query, Node.objects.all())
    metrics, over = _metrics(viewer, policy, now), overloaded(snapshot, now)
    names = sorted(rows.values_list("name", flat=True))
    if chosen["show"] == "overloaded":
        names = [name for name in names if name in over]
    elif chosen["show"] == "unknown":
        names = [name for name in names if not any(name in metric.values for metric in metrics)]
    scores, hot = load.scores(snapshot, now, names) or {}, load.hot_values(policy, now)
    sort = chosen["sort"] or "name"
    names.sort(key=None if "name" in sort else lambda name: scores.get(name, 0), reverse="-" in sort)

    def view(name: str) -> NodeLoad:
        readings = [Reading(metric.name, metric.values.get(name), metric.limit) for metric in metrics if metric.period]
        return NodeLoad(name, readings, over.get(name, ""), hot.get(name, 0), scores.get(name))

    return LoadPage(
        **vars(paginate(query, names, lambda page: list(map(view, page)))),
        metrics=metrics,
        in_use=policy != Load(),
        has_source=bool(settings.PROMETHEUS_URL),
        all_nodes=len(snapshot.nodes),
        overloaded_nodes=len(over.keys() & snapshot.nodes.keys()),
    )


def warnings(viewer: Viewer) -> list[str]:
    """For those who can mend it: the parts of the policy that have no effect for lack of data."""
    if not viewer.sees_all:
        return []
    ledger = state.read_ledger()
    snapshot = state.snapshot_at(ledger)
    metrics = _metrics(viewer, snapshot.policy_index.policy.load, ledger.now)
    used = [metric for metric in metrics if metric.limit or metric.weight]
    if used and not settings.PROMETHEUS_URL:
        return ["The policy limits or weighs load, but GPUQUOTA_PROMETHEUS_URL is not set, so nothing is read."]
    faults = {
        MetricState.NO_PERIOD: "Load is ignored for {}: no period in syncPolicy.",
        MetricState.STALE: "Load is ignored for {}: the last reading is too old.",
        MetricState.MISSING: "Load is ignored for {}: no node has a value.",
        MetricState.FRESH: "The last attempt to read {} failed, so older values are in use.",
    }
    troubled = [metric for metric in used if metric.state != MetricState.FRESH or metric.error]
    found = []
    for kind, text in faults.items():
        if alike := [metric for metric in troubled if metric.state == kind]:
            names = ", ".join(metric.name for metric in alike[:MAX_NAMED])
            more = f" and {len(alike) - MAX_NAMED} more" if len(alike) > MAX_NAMED else ""
            found.append(f"{text.format(names + more)} {alike[0].error}".rstrip())
    if snapshot.nodes and snapshot.nodes.keys() <= overloaded(snapshot, ledger.now).keys():
        found.append("Every node is over a load limit, so new pods wait.")
    return found


def _metrics(viewer: Viewer, policy: Load, now: datetime) -> list[MetricView]:
    periods, limits, weights = rules.periods(policy), rules.limits(policy), rules.weights(policy)
    written = {item.name: item.period for item in reversed(policy.sync_policy) if seconds_in(item.period)}
    names = dict.fromkeys(
        item.name for items in (policy.sync_policy, policy.predicate, policy.priority) for item in items
    )
    stored = MetricReading.objects.in_bulk(list(periods))
    views = []
    for name in names:
        row = stored.get(name) or MetricReading()
        if name not in periods:
            kind = MetricState.NO_PERIOD
        elif row.read_at and not rules.is_fresh(periods[name], row.read_at, now):
            kind = MetricState.STALE
        else:
            kind = MetricState.FRESH if row.values else MetricState.MISSING
        views.append(
            MetricView(
                name=name,
                state=kind,
                period=written.get(name, ""),
                limit=limits.get(name),
                weight=weights.get(name),
                values=row.values if kind == MetricState.FRESH else {},
                read_at=row.read_at,
                error=row.error if viewer.sees_all else "",
            )
        )
    return views
