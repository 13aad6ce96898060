"""Requests, with what the viewer may do about each."""

from dataclasses import dataclass
from datetime import datetime

from django.http import QueryDict

from quotas.access.filters import ordered
from quotas.access.rules import Viewer, may_decide
from quotas.access.services import visible
from quotas.common.paging import Page, paginate
from quotas.grants import services as requests
from quotas.grants.filters import RequestFilters
from quotas.grants.models import Period, QuotaRequest, Status
from quotas.ledger import state
from quotas.planner.policy_index import PolicyIndex


@dataclass(frozen=True)
class RequestView:
    request: QuotaRequest
    phase: str
    may_decide: bool
    may_withdraw: bool

    @property
    def terms(self) -> Period:
        """As granted, or else as asked."""
        return self.request.grant if self.request.status == Status.APPROVED else self.request


def list_requests(viewer: Viewer, query: QueryDict) -> Page[RequestView]:
    rows, chosen = RequestFilters.apply(viewer, query, visible(viewer, QuotaRequest.objects.select_related("grant")))
    rows = ordered(rows, chosen["sort"] or "-created", {"created": "id", "gpus": "amount"}, "-id")
    ledger = state.read_ledger()
    policy_index = state.snapshot_at(ledger).policy_index
    return paginate(query, rows, lambda page: [_view(viewer, policy_index, request, ledger.now) for request in page])


def request_view(viewer: Viewer, number: int) -> RequestView:
    ledger = state.read_ledger()
    return _view(viewer, state.snapshot_at(ledger).policy_index, requests.find_request(viewer, number), ledger.now)


def _view(viewer: Viewer, policy_index: PolicyIndex, request: QuotaRequest, now: datetime) -> RequestView:
    phase = request.phase_at(now)
    return RequestView(
        request,
        phase,
        may_decide=phase == "pending" and may_decide(viewer, policy_index, request.team, request.requester),
        may_withdraw=phase in ("pending", "scheduled", "active") and requests.may_withdraw(viewer, request),
    )
