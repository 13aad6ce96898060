"""GPUs that are held and not used."""

from datetime import datetime
from typing import Literal

from django.http import QueryDict
from django.urls import path
from pydantic import AliasPath, Field

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Paged, Shape, TextOrNull, described, read_from
from quotas.access.rules import Viewer
from quotas.idle import queries as idle


class IdlePod(Shape):
    uid: str
    namespace: str
    name: str
    team: TextOrNull
    person: TextOrNull
    model: str
    idle_now: bool = read_from("current")
    gpus: Gpus = read_from("held")
    idle_gpus: Gpus = read_from("idle", "At the last reading.")
    since: datetime
    seen_at: datetime = described("When it was last seen idle.")
    idle_seconds: float = read_from("seconds", "Measured time only, of the GPU that was idle longest.")
    gpu_hours: float
    cost: float | None = described("Null if its model has no price.")
    currency: str
    warned_at: datetime | None = read_from("warning_sent_at", "When a warning first reached someone.")
    warning: Literal["sending", "retrying", "sent", "failed", "unsent"] | None = described(
        "What became of the warning, if there was one. Unsent: there was nobody to send it to."
    )


class IdleCost(Shape):
    currency: str
    cost: float


class Waste(Shape):
    pods: int
    gpu_hours: float
    cost: float | None = described("In the present currency alone.")


class IdleCoverage(Shape):
    state: Literal["off", "unread", "stale", "empty", "fresh"] = described("Empty: no running pod has metrics.")
    read_at: datetime | None
    error: TextOrNull = described("Why the last reading failed. Only administrators and auditors see it.")
    pods: int = described("GPU pods that ran then, in the whole cluster.")
    measured_pods: int


class IdlePodPage(Paged):
    results: list[IdlePod] = read_from("items")
    idle_gpus: Gpus = read_from("idle_amount")
    current: Waste = described("Of the pods that are idle now.")
    recent: Waste = described("With those that were idle in the last 30 days.")
    recent_costs: list[IdleCost] = Field(
        validation_alias=AliasPath("recent", "costs"), description="The cost of `recent` in each currency."
    )
    currency: str
    coverage: IdleCoverage


@operation(IdlePodPage, filters=idle.IdleFilters)
def list_idle_pods(viewer: Viewer, query: QueryDict) -> object:
    """List pods with idle GPUs, with the hours and cost wasted."""
    return idle.list_idle(viewer, query)


urlpatterns = [path("idle-pods/", route(get=list_idle_pods))]
