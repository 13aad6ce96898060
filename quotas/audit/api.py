"""Who changed what."""

from datetime import datetime
from typing import Any

from django.http import QueryDict
from django.urls import path
from pydantic import Field

from portal.api.operations import operation, route
from portal.api.shapes import Shape, TextOrNull, page_of
from quotas.access.rules import Viewer
from quotas.audit import queries
from quotas.audit.models import Via
from quotas.audit.queries import AuditFilters


class AuditEntry(Shape):
    id: int
    at: datetime
    actor: str
    door: str = Field(json_schema_extra={"examples": [*Via.values]})
    action: str
    section: str
    name: str
    team: TextOrNull
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    reason: TextOrNull


@operation(page_of(AuditEntry), filters=AuditFilters)
def list_audit_entries(viewer: Viewer, query: QueryDict) -> object:
    """List changes, the newest first.

    A lead sees those of their teams.
    """
    return queries.list_audit(viewer, query)


urlpatterns = [path("audit/", route(get=list_audit_entries))]
