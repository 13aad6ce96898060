"""The query parameters of the list of nodes."""

from quotas.access.filters import Filters, Rows, choice_filter, sort_filter, text_filter
from quotas.ledger.capacity import out_of_service
from quotas.ledger.models.inventory import Capacity, Node
from quotas.ledger.models.sync import SyncTarget
from quotas.ledger.models.workloads import Charge


class NodeFilters(Filters):
    q = text_filter("Part of the node's name.", field_name="name", lookup_expr="icontains")
    model = text_filter("A GPU model.", method="offers")
    pool = text_filter("A pool.", method="later")
    team = text_filter("Nodes where this team or its descendants run pods.", method="runs")
    show = choice_filter(
        "Nodes with a free GPU, that are not ready, that are not ready or cordoned, or whose taints lag.",
        *("free", "down", "unavailable", "lagging"),
        method="only",
    )
    sort = sort_filter("name", "gpus", "free")

    class Meta:
        model = Node
        fields: list[str] = []

    def offers(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(name__in=Capacity.objects.filter(until=None, model=value).values("node"))

    def runs(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(name__in=Charge.objects.filter(until=None, team__in=self.teams_under(value)).values("node"))

    def only(self, rows: Rows, name: str, value: str) -> Rows:
        if value == "lagging":
            return rows.filter(name__in=SyncTarget.objects.filter(kind="Node").exclude(error="").values("name"))
        if value == "down":
            return rows.filter(ready=False)
        return rows.exclude(name__in=out_of_service()) if value == "free" else rows.filter(name__in=out_of_service())
