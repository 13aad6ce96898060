"""The query parameters of the lists of pods and workloads."""

from django.db.models import Q

from quotas.access.filters import NO_TEAM, Filters, Rows, _choice, _sort, _text
from quotas.ledger.models.workloads import State, Workload


class PodFilters(Filters):
    q = _text("Part of the name of the pod, its owner, namespace or person.", method="search")
    team = _text(f"A team, with its descendants. {NO_TEAM} is for pods of no team.", method="within_team")
    namespace = _text("A namespace.")
    owner_kind = _text("The kind of the owning object, such as Job.")
    owner_name = _text("The name of the owning object.")
    person = _text("The value of the person label.")
    node = _text("A node.")
    state = _choice("By default, all but ended.", *State.values, "all", method="later")
    flag = _choice("Pods that bypassed the portal, or that it would refuse.", "bypassed", "would_refuse", method="has")
    sort = _sort("name", "team", "gpus", "created")

    class Meta:
        model = Workload
        fields: list[str] = []

    def filter_queryset(self, queryset: Rows) -> Rows:
        wanted = self.form.cleaned_data["state"]
        rows: Rows = super().filter_queryset(queryset)
        return rows if wanted == "all" else rows.filter(state=wanted) if wanted else rows.live()  # type: ignore[attr-defined]

    def search(self, rows: Rows, name: str, value: str) -> Rows:
        fields = ("name", "owner_name", "namespace", "person")
        return rows.filter(Q(*((f"{field}__icontains", value) for field in fields), _connector=Q.OR))

    def has(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(bypassed=True) if value == "bypassed" else rows.exclude(would_refuse="")


class WorkloadFilters(PodFilters):
    sort = _sort("name", "team", "gpus", "waiting", "created")
