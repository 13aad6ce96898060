"""Measured load, as the scheduler is told it."""

from typing import Literal

from django.http import QueryDict
from django.urls import path

from portal.api.operations import operation, route
from portal.api.shapes import Moment, Paged, Shape, TextOrNull, described, read_from
from quotas.access.rules import Viewer
from quotas.load import queries as load


class LoadMetric(Shape):
    name: str
    state: Literal["fresh", "stale", "missing", "no_period"] = described("Only a fresh metric has any effect.")
    period: TextOrNull
    limit: float | None
    weight: float | None
    nodes: int = described("Those that have a fresh value.")
    read_at: Moment | None = described("When Prometheus last answered.")
    error: TextOrNull = described("Why the last attempt gave no values. Only administrators and auditors see it.")


class LoadReading(Shape):
    metric: str
    value: float | None = described("Prometheus's value divided by 100. Null when missing or stale.")
    limit: float | None
    over: bool


class NodeLoad(Shape):
    name: str
    readings: list[LoadReading]
    overloaded_by: TextOrNull = described("The metric for which pods are refused here.")
    hot_value: int
    score: float | None = described("From 0 to 1, and higher is preferred. Null when the policy does not score.")


class NodeLoadPage(Paged):
    results: list[NodeLoad] = read_from("items")
    metrics: list[LoadMetric]


@operation(NodeLoadPage, filters=load.LoadFilters)
def list_node_load(viewer: Viewer, query: QueryDict) -> object:
    """List every node's load and score, with the state of each metric."""
    return load.list_load(viewer, query)


urlpatterns = [path("node-load/", route(get=list_node_load))]
