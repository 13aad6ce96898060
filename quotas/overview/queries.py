"""The cluster at a glance. Totals are open to everyone who is signed in; names are not."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Max, Min, Sum

from quotas.access.rules import Viewer
from quotas.access.services import visible
from quotas.ledger import state
from quotas.ledger.capacity import capacity_by_node
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.totals import UNPLACED, cluster_tallies
from quotas.nodes.queries import spare_gpus
from quotas.overview.metrics import waiting_by_team_and_model
from quotas.planner.amounts import ANY, Amounts, by_model
from quotas.planner.snapshot import Snapshot

MAX_BLOCKED = 10


@dataclass(frozen=True)
class ModelUse:
    """The row for `any` is the whole cluster. A pod that could use several models starts, or waits, under each."""

    model: str
    capacity: int
    running: int
    free: int
    unavailable: int  # unused, on nodes that are not ready or are cordoned
    starting: int
    waiting: int
    waiting_pods: int


@dataclass(frozen=True)
class Blocked:
    team: str
    reason: str  # empty when quota is not what they wait for
    pods: int
    amount: int
    since: datetime


@dataclass(frozen=True)
class Starting:
    """A team's own pods that hold quota and are not bound."""

    team: str
    pods: int
    amount: int
    since: datetime
    unplaced_pods: int  # for which the scheduler has found no node
    message: str  # the scheduler's, about one of those


def capacity_by_model() -> Counter[str]:
    rows = Capacity.objects.filter(until=None).values_list("model").annotate(Sum("amount"))
    capacity = Counter({model: int(amount) for model, amount in rows})
    capacity[ANY] = capacity.total()
    return capacity


def use_by_model() -> list[ModelUse]:
    """With `any` first."""
    snapshot, by_node = state.current_snapshot(), capacity_by_node()
    spare = spare_gpus(by_node)
    capacity, free, unavailable = (_added(nodes.values()) for nodes in (by_node, spare.free, spare.unavailable))
    running, held = cluster_tallies(snapshot.policy_index)
    columns = (capacity, running, free, unavailable, held, *_waiting_by_model(snapshot))
    models = [ANY, *sorted(by_model(capacity + running + held))]
    return [ModelUse(model, *(column[model] for column in columns)) for model in models]


def blocked(viewer: Viewer) -> list[Blocked]:
    """The teams and reasons with the most GPUs waiting."""
    rows = visible(viewer, Workload.objects.filter(state=State.WAITING)).values_list("team", "refusal")
    grouped = rows.annotate(pods=Count("id"), amount=Sum("size"), since=Min("created_at")).order_by("-amount", "since")
    return [
        Blocked(team, reason, pods, int(amount), since) for team, reason, pods, amount, since in grouped[:MAX_BLOCKED]
    ]


def starting(viewer: Viewer) -> list[Starting]:
    """First the teams with the most pods that the scheduler finds no node for."""
    rows = visible(viewer, Workload.objects.filter(state=State.HELD)).values_list("team")
    grouped = rows.annotate(
        pods=Count("id"),
        amount=Sum("size"),
        since=Min("created_at"),
        unplaced=Count("id", filter=UNPLACED),
        said=Max("message", filter=UNPLACED, default=""),
    )
    return [
        Starting(team, pods, int(amount), since, unplaced, said.partition(" preemption:")[0])
        for team, pods, amount, since, unplaced, said in grouped.order_by("-unplaced", "since")[:MAX_BLOCKED]
    ]


def _added(nodes: Iterable[Amounts]) -> Counter[str]:
    total: Counter[str] = Counter()
    for amounts in nodes:
        total.update(amounts)
    total[ANY] = total.total()
    return total


def _waiting_by_model(snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    amounts: Counter[str] = Counter()
    pods: Counter[str] = Counter()
    for (team, model), waiting in waiting_by_team_and_model(snapshot).items():
        if len(snapshot.policy_index.chain(team)) == 1:
            amounts[model] += waiting.amount
            pods[model] += waiting.pods
    return amounts, pods
