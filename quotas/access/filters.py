"""The query parameters of each list. The pages and the API share them."""

from typing import Any

import django_filters as filters
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.ledger import state

MAX_TEXT = 320
NO_TEAM = "-"

Rows = QuerySet[Any]


def text_filter(help_text: str, **options: Any) -> filters.CharFilter:
    return filters.CharFilter(max_length=MAX_TEXT, help_text=help_text, **options)


def choice_filter(help_text: str, *values: str, method: str | None = None) -> filters.ChoiceFilter:
    return filters.ChoiceFilter(choices=[(value, value) for value in values], help_text=help_text, method=method)


def sort_filter(*keys: str) -> filters.ChoiceFilter:
    both_ways = (sign + key for key in keys for sign in ("", "-"))
    return choice_filter("The key to sort by, with - before it for descending.", *both_ways, method="later")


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
        return state.current_snapshot().policy_index.subtree(team) if self.viewer.sees(team) else []


def ordered(rows: Rows, sort: str, columns: dict[str, str], *then: str) -> Rows:
    """`then` breaks ties, so that pages do not overlap."""
    sign, key = ("-", sort[1:]) if sort.startswith("-") else ("", sort)
    return rows.order_by(sign + columns.get(key, key), *then)
