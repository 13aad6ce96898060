"""GPUs that were taken back from borrowers."""

from datetime import datetime

from django.http import QueryDict
from django.urls import path
from pydantic import Field

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Shape, TextOrNull, described, page_of, read_from
from quotas.access.rules import Viewer
from quotas.ledger.models.reclaim import Stage
from quotas.ledger.reclaim.telling import Reason
from quotas.lending import queries as lending


class Victim(Shape):
    team: TextOrNull
    namespace: str
    name: str
    uid: str
    gpus: Gpus = read_from("size")
    node: TextOrNull = described("Null for a member of a gang that had none yet.")
    evicted_at: datetime | None
    reason: str = described("The end of the sentence in its Event, after `Evicted`.")
    error: TextOrNull = described("Why the last try to evict it failed.")


class Reclaim(Shape):
    id: int
    stage: str = Field(json_schema_extra={"examples": [*Stage.values]})
    cause: TextOrNull = described("Why it was called off, or failed.")
    started_at: datetime
    evict_at: datetime = described("The end of the notice period.")
    ended_at: datetime | None
    reason: str = Field(json_schema_extra={"examples": [*map(str, Reason)]})
    is_stuck_gang: bool = described("A gang is evicted because only some of its pods got a node in time.")
    team: TextOrNull = described("Of the pod or gang that room is made for. Null if you are not in it.")
    namespace: TextOrNull
    name: TextOrNull
    uid: TextOrNull = described("Null also for a gang.")
    nodes: list[str] = described("On which room is made. Empty if you are not in that team.")
    victims: list[Victim]
    hidden_victims: int = described("Those of teams that you are not in.")


@operation(page_of(Reclaim))
def list_reclaims(viewer: Viewer, query: QueryDict) -> object:
    """List evictions of borrowers, the newest first.

    In observe mode, those that would have been made.
    """
    return lending.list_reclaims(viewer, query)


@operation(Reclaim)
def get_reclaim(viewer: Viewer, id: int) -> object:
    """One reclaim, with all its victims."""
    return lending.find_reclaim(viewer, id)


urlpatterns = [
    path("reclaims/", route(get=list_reclaims)),
    path("reclaims/<int:id>/", route(get=get_reclaim)),
]
