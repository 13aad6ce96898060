"""What each node has and has free, by model."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Sum

from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import Charge
from quotas.ledger.planning.mirror import taints_by_node
from quotas.planner.amounts import Amounts
from quotas.planner.tolerations import is_out_of_service

FEW_NODES = 500  # past these, reading all is quicker than naming them


def capacity_by_node(only: Collection[str] | None = None) -> dict[str, Amounts]:
    rows = Capacity.objects.filter(until=None, **({} if only is None else {"node__in": only}))
    capacity: dict[str, Amounts] = defaultdict(dict)
    for node, model, amount in rows.values_list("node", "model", "amount"):
        capacity[node][model] = amount
    return dict(capacity)


def free_by_node(capacity: dict[str, Amounts]) -> dict[str, Amounts]:
    """What no bound pod has. On a node that is out of service no pod can get it."""
    free = {node: dict(amounts) for node, amounts in capacity.items()}
    rows = Charge.objects.filter(until=None, **({"node__in": capacity} if len(capacity) <= FEW_NODES else {}))
    for node, model, amount in rows.values_list("node", "model").annotate(Sum("amount")):
        if model in free.get(node, ()):
            free[node][model] = max(0, free[node][model] - int(amount))
    return free


def out_of_service() -> set[str]:
    """The nodes that are not ready, or are cordoned."""
    return {name for name, taints in taints_by_node().items() if any(map(is_out_of_service, taints))}
