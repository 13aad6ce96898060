"""The query parameters of each list. The pages and the API share them."""

from typing import Any

import django_filters as filters
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.audit.models import AuditEntry, Door
from quotas.ledger import state
from quotas.models.requests import PHASES, QuotaRequest

MAX_TEXT = 320
NO_TEAM = "-"

Rows = QuerySet[Any]


def _text(help_text: str, **options: Any) -> filters.CharFilter:
    return filters.CharFilter(max_length=MAX_TEXT, help_text=help_text, **options)


def _choice(help_text: str, *values: str, method: str | None = None) -> filters.ChoiceFilter:
    return filters.ChoiceFilter(choices=[(value, value) for value in values], help_text=help_text, method=method)


def _sort(*keys: str) -> filters.ChoiceFilter:
    both_ways = (sign + key for key in keys for sign in ("", "-"))
    return _choice("The key to sort by, with - before it for descending.", *both_ways, method="later")


class Filters(filters.FilterSet):  # type: ignore[misc]
    viewer: Viewer

    @classmethod
    def apply(cls, viewer: Viewer, query: QueryDict, rows: Rows) -> tuple[Rows, dict[str, Any]]:
        """The rows that match, and the parameters' values."""
        chosen = cls(query, rows)
        chosen.viewer = viewer
        if not chosen.is_valid():
            raise ValidationError(chosen.errors)
        return chosen.qs, chosen.form.cleaned_data

    def later(self, rows: Rows, name: str, value: str) -> Rows:
        return rows

    def within_team(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(**{f"{name}__in": self.teams_under(value)})

    def teams_under(self, team: str) -> list[str]:
        """None for a team that the viewer does not see, so that no filter tells what it holds."""
        team = "" if team == NO_TEAM else team
        return state.current_layout().rulebook.subtree(team) if self.viewer.sees(team) else []


class RequestFilters(Filters):
    team = _text("A team, with its descendants.", method="within_team")
    requester = _text("A login.")
    phase = _choice("Where the request, or its grant, stands.", *PHASES, method="in_phase")
    sort = _sort("created", "team", "gpus", "until")

    class Meta:
        model = QuotaRequest
        fields: list[str] = []

    def in_phase(self, rows: Rows, name: str, value: str) -> Rows:
        return rows & QuotaRequest.objects.in_phase(value, state.now())


class AuditFilters(Filters):
    name = _text("Part of the object's name.", lookup_expr="icontains")
    section = _text("The kind of object, such as teams or tokens.")
    team = _text("A team, with its descendants.", method="within_team")
    actor = _text("Part of the login.", lookup_expr="icontains")
    door = _choice("Via what the change was made.", *Door.values)
    since = filters.DateFilter(field_name="at", lookup_expr="date__gte", help_text="The first day, in local time.")
    until = filters.DateFilter(field_name="at", lookup_expr="date__lte", help_text="The last day, in local time.")
    sort = _sort("at", "actor")

    class Meta:
        model = AuditEntry
        fields: list[str] = []


def ordered(rows: Rows, sort: str, columns: dict[str, str], *then: str) -> Rows:
    """`then` breaks ties, so that pages do not overlap."""
    sign, key = ("-", sort[1:]) if sort.startswith("-") else ("", sort)
    return rows.order_by(sign + columns.get(key, key), *then)
