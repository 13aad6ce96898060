"""The cluster at a glance, over time, and on its first day."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from django.conf import settings
from django.urls import path
from pydantic import AfterValidator, Field

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Input, Shape, TextOrNull, Totals, described, read_from
from quotas.access.rules import Viewer
from quotas.ledger.health import read_health
from quotas.overview import attention, chart, first_run
from quotas.overview import queries as overview
from quotas.teams import queries as teams


class ModelUsage(Shape):
    """A pod that could use several models starts, or waits, under each. It counts once in the total."""

    model: str
    capacity: Gpus
    running: Gpus = described("Of pods that are bound to a node.")
    free: Gpus = described("Unused, on nodes that are ready and not cordoned.")
    unavailable: Gpus = described("Unused, on the other nodes.")
    starting: Gpus = described("Of pods that hold quota and are not bound yet.")
    waiting: Gpus = described("Of pods that have neither.")
    waiting_pods: int


class Blocked(Shape):
    team: TextOrNull
    reason: TextOrNull = described("Null when quota is not what they wait for.")
    pods: int
    gpus: Gpus = read_from("amount")
    since: datetime


class Starting(Shape):
    """A team's own pods that hold quota and are not bound."""

    team: TextOrNull
    pods: int
    gpus: Gpus = read_from("amount")
    since: datetime
    unplaced_pods: int = described("Those for which the scheduler has found no node.")
    message: TextOrNull = described("The scheduler's, about one of those.")


class Notice(Shape):
    kind: str = Field(json_schema_extra={"examples": [*map(str, attention.Kind)]})
    urgent: bool
    text: str
    team: TextOrNull


class Health(Shape):
    degraded: bool
    listed: bool = described("The watcher has read all of the cluster's pods.")
    watch_age_seconds: float | None
    watch_error: TextOrNull = described("Shown to administrators and auditors.")
    sync_age_seconds: float | None
    sync_error: TextOrNull = described("Shown to administrators and auditors.")
    failing_targets: int = described("ConfigMaps and nodes that cannot be written.")


class Overview(Shape):
    cluster: TextOrNull
    total: ModelUsage
    models: list[ModelUsage]
    totals: Totals = described("Of the cluster: the sum of the next two.")
    totals_of_teams: Totals = described("Of the teams that you see.")
    totals_of_others: Totals = described("Of pods of no team, and of the teams that you do not see.")
    starting: list[Starting] = described("First the teams with the most pods that find no node.")
    blocked: list[Blocked] = described("The teams and reasons with the most GPUs waiting.")
    notices: list[Notice]
    health: Health


class History(Shape):
    """Each value is the mean number of GPUs during the step that ends at its time."""

    times: list[datetime]
    used: dict[str, list[float]] = described("By model.")
    capacity: list[float] | None = described("Only when the use is the whole cluster's.")


def _known_span(span: str) -> str:
    if span not in chart.SPANS:
        raise ValueError(f"must be one of {', '.join(chart.SPANS)}")
    return span


class HistoryOptions(Input):
    span: Annotated[str, AfterValidator(_known_span)] = Field(
        "24h", description="How far back.", json_schema_extra={"enum": [*chart.SPANS]}
    )
    team: str = Field("", description="A team, with its descendants. If unset, all that you see.")


class FoundModel(Shape):
    model: str
    capacity: Gpus
    named: bool = described("By the policy, not by a node's label.")


class FoundNamespace(Shape):
    namespace: str
    pods: int
    running: Gpus


class Checklist(Shape):
    listed: bool
    nodes: int
    models: list[FoundModel]
    teams: int
    unowned_namespaces: list[FoundNamespace] = read_from("unowned", "With GPU pods and no team.")
    scheduler_called_at: datetime | None
    observing: bool
    would_refuse_pods: int = read_from("would_refuse")
    proposal: TextOrNull = described("A policy document, in YAML, made from present use.")


@operation(Overview)
def get_overview(viewer: Viewer) -> object:
    """Use by model, who is blocked, what needs attention, and the portal's health."""
    return read_overview(viewer)


@operation(History)
def get_history(viewer: Viewer, options: HistoryOptions) -> object:
    """Use over time."""
    return chart.history(viewer, options.span, options.team)


@operation(Checklist)
def get_checklist(viewer: Viewer) -> object:
    """How far the portal is set up."""
    return first_run.checklist(viewer)


def read_overview(viewer: Viewer) -> dict[str, Any]:
    total, *models = overview.use_by_model()
    health, sums = read_health(), teams.sums(viewer)
    shown = health if viewer.sees_all else replace(health, watch_error="", sync_error="")  # they may name anything
    return {
        "cluster": settings.CLUSTER_NAME,
        "total": total,
        "models": models,
        "totals": sums.cluster,
        "totals_of_teams": sums.teams,
        "totals_of_others": sums.others,
        "starting": overview.starting(viewer),
        "blocked": overview.blocked(viewer),
        "notices": attention.notices(viewer),
        "health": vars(shown) | {"degraded": health.degraded},
    }


urlpatterns = [
    path("overview/", route(get=get_overview)),
    path("history/", route(get=get_history)),
    path("checklist/", route(get=get_checklist)),
]
