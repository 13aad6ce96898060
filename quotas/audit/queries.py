"""The entries that a viewer may read."""

import django_filters as filters
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import QueryDict

from quotas.access.filters import Filters, choice_filter, ordered, sort_filter, text_filter
from quotas.access.reused_names import without_namesakes
from quotas.access.rules import Viewer
from quotas.audit.models import AuditEntry, Via
from quotas.common.paging import Page, paginate


def visible_entries(viewer: Viewer) -> QuerySet[AuditEntry]:
    """Leads see their teams' entries."""
    if viewer.sees_all:
        return AuditEntry.objects.all()
    if not viewer.led_teams:
        raise PermissionDenied("Only an administrator, an auditor or a lead may see the audit log.")
    return without_namesakes(AuditEntry.objects.filter(team__in=viewer.led_teams), viewer.roles)


def list_audit(viewer: Viewer, query: QueryDict) -> Page[AuditEntry]:
    rows, chosen = AuditFilters.apply(viewer, query, visible_entries(viewer))
    return paginate(query, ordered(rows, chosen["sort"] or "-at", {"at": "id"}, "-id"))


class AuditFilters(Filters):
    name = text_filter("Part of the object's name.", lookup_expr="icontains")
    section = text_filter("The kind of object, such as teams or tokens.")
    team = text_filter("A team, with its descendants.", method="within_team")
    actor = text_filter("Part of the login.", lookup_expr="icontains")
    door = choice_filter("Via what the change was made.", *Via.values)
    since = filters.DateFilter(field_name="at", lookup_expr="date__gte", help_text="The first day, in local time.")
    until = filters.DateFilter(field_name="at", lookup_expr="date__lte", help_text="The last day, in local time.")
    sort = sort_filter("at", "actor")

    class Meta:
        model = AuditEntry
        fields: list[str] = []
