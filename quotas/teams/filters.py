"""The query parameters of the list of teams."""

from quotas.access.filters import Filters, sort_filter, text_filter
from quotas.policy.models import Team


class TeamFilters(Filters):
    q = text_filter("Part of the team's name.", field_name="name", lookup_expr="icontains")
    under = text_filter("A team, with its descendants.", field_name="name", method="within_team")
    sort = sort_filter("name", "used", "running", "starting", "waiting", "waiting_gpus")

    class Meta:
        model = Team
        fields: list[str] = []
