"""Lists of requests and of audit entries."""

from dataclasses import dataclass
from datetime import datetime

from django.core.exceptions import PermissionDenied
from django.http import QueryDict

from quotas.access.filters import AuditFilters, RequestFilters, ordered
from quotas.access.reused_names import without_namesakes
from quotas.access.rules import Viewer, may_decide
from quotas.access.services import visible
from quotas.audit.models import AuditEntry
from quotas.common.paging import Page, paginate
from quotas.ledger import state
from quotas.models.requests import Period, QuotaRequest, Status
from quotas.planner.policy_index import Rulebook
from quotas.services import requests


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
    rulebook = state.layout_at(ledger).rulebook
    return paginate(query, rows, lambda page: [_view(viewer, rulebook, request, ledger.now) for request in page])


def request_view(viewer: Viewer, number: int) -> RequestView:
    ledger = state.read_ledger()
    return _view(viewer, state.layout_at(ledger).rulebook, requests.find_request(viewer, number), ledger.now)


def list_audit(viewer: Viewer, query: QueryDict) -> Page[AuditEntry]:
    """Leads see their teams' entries."""
    if not viewer.sees_all and not viewer.led_teams:
        raise PermissionDenied("Only an administrator, an auditor or a lead may see the audit log.")
    entries = AuditEntry.objects.all()
    if not viewer.sees_all:
        entries = without_namesakes(entries.filter(team__in=viewer.led_teams), viewer.roles)
    rows, chosen = AuditFilters.apply(viewer, query, entries)
    return paginate(query, ordered(rows, chosen["sort"] or "-at", {"at": "id"}, "-id"))


def _view(viewer: Viewer, rulebook: Rulebook, request: QuotaRequest, now: datetime) -> RequestView:
    phase = request.phase_at(now)
    return RequestView(
        request,
        phase,
        may_decide=phase == "pending" and may_decide(viewer, rulebook, request.team, request.requester),
        may_withdraw=phase in ("pending", "scheduled", "active") and requests.may_withdraw(viewer, request),
    )
