"""The cluster at a fast_path. Totals by model are open to everyone who is signed in; names are not."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Min, Sum

from quotas.access.rules import Viewer
from quotas.access.services import visible
from quotas.ledger import state
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import State, Tally, Workload
from quotas.overview.metrics import waiting_by_team_and_model
from quotas.planner.amounts import ANY, by_model
from quotas.planner.policy_index import UNASSIGNED
from quotas.planner.snapshot import Snapshot

MAX_BLOCKED = 10


@dataclass(frozen=True)
class ModelUse:
    """The row for `any` is the whole cluster. A pod that could use several models waits under each."""

    model: str
    capacity: int
    running: int
    waiting: int
    waiting_pods: int

    @property
    def free(self) -> int:
        return max(0, self.capacity - self.running)


@dataclass(frozen=True)
class Blocked:
    team: str
    reason: str  # empty when quota is not what they wait for
    pods: int
    amount: int
    since: datetime


def capacity_by_model() -> Counter[str]:
    rows = Capacity.objects.filter(until=None).values_list("model").annotate(Sum("amount"))
    capacity = Counter({model: int(amount) for model, amount in rows})
    capacity[ANY] = capacity.total()
    return capacity


def use_by_model() -> list[ModelUse]:
    """With `any` first."""
    snapshot, capacity = state.current_snapshot(), capacity_by_model()
    roots = Tally.objects.filter(team__in=[UNASSIGNED, *snapshot.policy_index.children.get(UNASSIGNED, ())])
    running = Counter({model: int(amount) for model, amount in roots.values_list("model").annotate(Sum("running"))})
    waiting, pods = _waiting_by_model(snapshot)
    models = [ANY, *sorted(by_model(capacity + running))]
    return [ModelUse(model, capacity[model], running[model], waiting[model], pods[model]) for model in models]


def blocked(viewer: Viewer) -> list[Blocked]:
    """The teams and reasons with the most GPUs waiting."""
    rows = visible(viewer, Workload.objects.filter(state=State.WAITING)).values_list("team", "refusal")
    grouped = rows.annotate(pods=Count("id"), amount=Sum("size"), since=Min("created_at")).order_by("-amount", "since")
    return [
        Blocked(team, reason, pods, int(amount), since) for team, reason, pods, amount, since in grouped[:MAX_BLOCKED]
    ]


def _waiting_by_model(snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    amounts: Counter[str] = Counter()
    pods: Counter[str] = Counter()
    for (team, model), waiting in waiting_by_team_and_model(snapshot).items():
        if len(snapshot.policy_index.chain(team)) == 1:
            amounts[model] += waiting.amount
            pods[model] += waiting.pods
    return amounts, pods
