"""Where notifications go, and what became of them."""

from datetime import datetime
from typing import Annotated, Literal

from django.http import QueryDict
from django.urls import path
from pydantic import Field

from portal.api.operations import operation, route
from portal.api.shapes import Input, Shape, TextOrNull, described, page_of
from quotas.access.rules import Viewer
from quotas.notifications import queries as notifications
from quotas.notifications import services as destinations
from quotas.notifications.rules import KINDS

_ADDRESS = "An Apprise URL or an email address. It is never returned."
_KINDS = f"Of {', '.join(KINDS)}. Empty for all."
Kinds = Annotated[list[str], Field(max_length=len(KINDS))]


class Destination(Shape):
    id: int
    name: str
    service: str
    team: TextOrNull = described("With its descendants. Null for all teams, and what concerns no team.")
    kinds: list[str] = described(_KINDS)
    created_at: datetime
    state: Literal["unused", "sending", "working", "failing"]
    waiting: int
    tried_at: datetime | None
    error: TextOrNull = described("Of the last attempt.")


class Delivery(Shape):
    id: int
    kind: str
    team: TextOrNull
    subject: str
    destination: TextOrNull = described("Its name. Null for mail to a person.")
    login: TextOrNull
    state: Literal["pending", "sent", "failed"]
    attempts: int
    queued_at: datetime
    tried_at: datetime | None
    due_at: datetime | None = described("The next attempt.")
    error: TextOrNull


class NewDestination(Input):
    name: str
    address: str = Field(description=_ADDRESS)
    team: str | None = Field(None, description="With its descendants. All teams, if unset.")
    kinds: Kinds = Field([], description=_KINDS)


class DestinationPatch(Input):
    name: str | None = None
    address: str | None = Field(None, description=_ADDRESS)
    team: str | None = Field(None, description="Null for all teams.")
    kinds: Kinds | None = Field(None, description=_KINDS)


@operation(page_of(Destination))
def list_destinations(viewer: Viewer, query: QueryDict) -> object:
    """List the destinations of notifications."""
    return notifications.list_destinations(viewer, query)


@operation(Destination, status=201)
def create_destination(viewer: Viewer, body: NewDestination) -> object:
    """Add a destination."""
    made = destinations.create(viewer, body.name, body.address, body.team or "", body.kinds)
    return notifications.destination_view(viewer, made.id)


@operation(Destination)
def get_destination(viewer: Viewer, id: int) -> object:
    """A destination, with how its last delivery went."""
    return notifications.destination_view(viewer, id)


@operation(Destination)
def update_destination(viewer: Viewer, id: int, body: DestinationPatch) -> object:
    """Set the given keys of a destination."""
    team = (body.team or "") if "team" in body.model_fields_set else None
    destinations.update(viewer, id, name=body.name, address=body.address, team=team, kinds=body.kinds)
    return notifications.destination_view(viewer, id)


@operation(Destination)
def delete_destination(viewer: Viewer, id: int) -> object:
    """Delete a destination with its deliveries."""
    view = notifications.destination_view(viewer, id)
    destinations.delete(viewer, id)
    return view


@operation(Delivery, status=201)
def test_destination(viewer: Viewer, id: int) -> object:
    """Queue a test message.

    The worker tries it once. The destination and the list of deliveries show the outcome.
    """
    return notifications.delivery_view(destinations.send_test(viewer, id))


@operation(page_of(Delivery), filters=notifications.DeliveryFilters)
def list_deliveries(viewer: Viewer, query: QueryDict) -> object:
    """List the deliveries of the last 30 days, the newest first."""
    return notifications.list_deliveries(viewer, query)


urlpatterns = [
    path("destinations/", route(get=list_destinations, post=create_destination)),
    path("destinations/<int:id>/", route(get=get_destination, patch=update_destination, delete=delete_destination)),
    path("destinations/<int:id>/test/", route(post=test_destination)),
    path("deliveries/", route(get=list_deliveries)),
]
