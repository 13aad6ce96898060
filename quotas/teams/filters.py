"""The query parameters of the list of teams."""

from quotas.access.filters import Filters, _sort, _text
from quotas.policy.models import Team


class TeamFilters(Filters):
    q = _text("Part of the team's name.", field_name="name", lookup_expr="icontains")
    under = _text("A team, with its descendants.", field_name="name", method="within_team")
    sort = _sort("name", "used", "waiting")

    class Meta:
        model = Team
        fields: list[str] = []
