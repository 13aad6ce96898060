"""Asking for more GPUs for a period, and deciding."""

from datetime import datetime
from typing import Any

from django.http import QueryDict
from django.urls import path
from pydantic import Field

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Input, Moment, Shape, TextOrNull, described, each, page_of, read_from
from quotas.access.rules import Viewer
from quotas.grants import queries as records
from quotas.grants import services as requests
from quotas.grants.filters import RequestFilters
from quotas.grants.models import PHASES
from quotas.planner.amounts import to_amount
from quotas.policy.fields import Number


class _Period(Shape):
    team: str
    model: str
    gpus: Gpus = read_from("amount")
    since: datetime
    until: datetime


class Grant(_Period):
    """What was approved, which may differ from what was asked."""

    request_id: int
    active: bool = described("Counted in the team's limit now.")


class QuotaRequest(_Period):
    id: int
    phase: str = Field(json_schema_extra={"enum": [*PHASES]})
    reason: str
    requester: str = described("A login, or for a team's token `token NAME of team TEAM`.")
    token_maker: TextOrNull = described("Who made the team's token that asked. As a lead, they may not decide.")
    created_at: datetime
    decider: TextOrNull
    decided_at: datetime | None
    note: TextOrNull
    grant: Grant | None
    may_decide: bool = described("You may approve or decline it now.")
    may_withdraw: bool


class Finding(Shape):
    fits: bool
    text: str


class QuotaRequestDetail(QuotaRequest):
    findings: list[Finding] = described("Whether the team could use the grant. Empty unless pending.")
    ended_by: TextOrNull = described("Who ended its grant early.")


class NewRequest(Input):
    team: str
    model: str = Field(description="A model, or `any`.")
    gpus: Number = Field(description="On top of the team's limit.")
    since: Moment | None = Field(None, description="At once if unset.")
    until: Moment
    reason: str = Field(max_length=requests.MAX_TEXT)


class Decision(Input):
    note: str = Field("", max_length=requests.MAX_TEXT)


class Approval(Decision):
    """A term that is left out stays as it was asked for."""

    model: str | None = None
    gpus: Number | None = None
    since: Moment | None = None
    until: Moment | None = None


@operation(page_of(QuotaRequest), filters=RequestFilters)
def list_requests(viewer: Viewer, query: QueryDict) -> object:
    """List requests, the newest first."""
    return each(records.list_requests(viewer, query), _flat)


@operation(QuotaRequestDetail, status=201)
def create_request(viewer: Viewer, body: NewRequest) -> object:
    """Ask for more GPUs for a period."""
    terms = requests.Terms(body.model, to_amount(body.gpus), body.since, body.until)
    return _detail(viewer, requests.ask(viewer, body.team, terms, body.reason).id)


@operation(QuotaRequestDetail)
def get_request(viewer: Viewer, id: int) -> object:
    """A request, and whether it would fit."""
    return _detail(viewer, id)


@operation(QuotaRequestDetail)
def approve_request(viewer: Viewer, id: int, body: Approval) -> object:
    """Approve a request, perhaps on other terms.

    For an administrator, or a lead of the parent team who is not the requester.
    """
    asked = requests.find_request(viewer, id)
    terms = requests.Terms(
        asked.model if body.model is None else body.model,
        asked.amount if body.gpus is None else to_amount(body.gpus),
        body.since or asked.since,
        body.until or asked.until,
    )
    requests.approve(viewer, id, terms, body.note)
    return _detail(viewer, id)


@operation(QuotaRequestDetail)
def decline_request(viewer: Viewer, id: int, body: Decision) -> object:
    """Decline a request."""
    requests.decline(viewer, id, body.note)
    return _detail(viewer, id)


@operation(QuotaRequestDetail)
def withdraw_request(viewer: Viewer, id: int) -> object:
    """Take back a pending request, or end its grant early.

    Grants that a lead approved out of that grant end with it.
    """
    requests.withdraw(viewer, id)
    return _detail(viewer, id)


def _detail(viewer: Viewer, number: int) -> dict[str, Any]:
    view = records.request_view(viewer, number)
    findings = requests.assess(view.request) if view.phase == "pending" else []
    return _flat(view) | {"findings": findings, "ended_by": requests.ended_by(view.request)}


def _flat(view: records.RequestView) -> dict[str, Any]:
    request = view.request
    who = {"requester": request.asker, "token_maker": request.requester if request.token else ""}
    return vars(request) | vars(view) | who | {"grant": getattr(request, "grant", None)}


urlpatterns = [
    path("requests/", route(get=list_requests, post=create_request)),
    path("requests/<int:id>/", route(get=get_request)),
    path("requests/<int:id>/approve/", route(post=approve_request)),
    path("requests/<int:id>/decline/", route(post=decline_request)),
    path("requests/<int:id>/withdraw/", route(post=withdraw_request)),
]
