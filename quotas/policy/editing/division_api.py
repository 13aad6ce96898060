"""How a team's quota and guarantee are divided among its children."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.errors import HttpError, invalid
from portal.api.inputs import JSON, etag, matched_version, read_json
from portal.api.operations import operation, route
from portal.api.schema import ETAG, IF_MATCH
from portal.api.shapes import Gpus, Input, Shape, described
from quotas.access.rules import Viewer
from quotas.policy.editing import division
from quotas.policy.editing.outcome_api import DryRun, Outcome, report
from quotas.policy.spec import Quota


class AvailableQuota(Shape):
    """Without grants, since those end."""

    model: str
    limit: Gpus | None = described("No child's limit may be above it. Null when there is none.")
    guaranteed: Gpus = described("The most that the children's guarantees may add up to.")
    undivided: Gpus = described("The part of that which no child has.")


class ChildQuotas(Shape):
    name: str
    quotas: list[Quota]
    managed_by: str | None = described("The source where alone these quotas can be changed.")


class Division(Shape):
    team: str
    version: str = described("The ETag without its quotes. It follows the quotas of the team and its children.")
    available: list[AvailableQuota]
    children: list[ChildQuotas]


class NewChildQuotas(Input):
    name: str
    quotas: list[Quota]


class NewDivision(Input):
    children: list[NewChildQuotas] = Field(description="A child that is left out keeps its quotas.")


@extend_schema(parameters=[ETAG])
@operation(Division)
def get_division(viewer: Viewer, name: str) -> Response:
    """What a team has to divide, and its children's quotas."""
    found = division.read(viewer, name)
    return Response(Division.dump(found), headers=etag(found.version))


@extend_schema(request={JSON: NewDivision}, parameters=[IF_MATCH, ETAG])
@operation(Outcome)
def update_division(request: Request, viewer: Viewer, options: DryRun, name: str) -> Response:
    """Set the quotas of several children at once.

    All of it is saved or nothing, so a guarantee can move from one child to another.
    """
    division.require_divider(viewer, name)
    if (version := matched_version(request, division.read(viewer, name).version)) is None:
        raise HttpError(428, "Send the division's ETag in If-Match, or * to change whichever version is there.")
    body = read_json(request)
    if body.keys() != {"children"} or not isinstance(body["children"], list):
        raise invalid("children", "must be the only key, with a list of each child's name and quotas")
    outcome, version = division.divide(viewer, name, body["children"], version=version, **options.model_dump())
    return Response(report(outcome, dry_run=options.dry_run), headers=etag(version))


urlpatterns = [path("teams/<str:name>/division/", route(get=get_division, patch=update_division))]
