"""A Deployment whose new pod waits for the GPUs of its own old ones."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Count, Max, Sum

from quotas.ledger.models.workloads import State, Workload
from quotas.planner.amounts import show


def rollout_advice(pods: Sequence[Workload]) -> dict[str, str]:
    """By UID, for each pod whose Deployment still runs pods of earlier revisions."""
    rolling = [pod for pod in pods if pod.owner_kind == "Deployment" and pod.revision]
    running = Workload.objects.filter(
        state=State.RUNNING,
        deadline=None,
        namespace__in={pod.namespace for pod in pods},
        owner_kind="Deployment",
        owner_name__in={pod.owner_name for pod in pods},
    )
    revisions = defaultdict(list)
    rows = running.values_list("namespace", "owner_name", "revision")
    for namespace, owner, *facts in rows.annotate(Count("id"), Sum("size"), Max("created_at")):
        revisions[namespace, owner].append(facts)
    result = {}
    for pod in rolling:
        others = revisions[pod.namespace, pod.owner_name]
        older = [
            (n, size) for revision, n, size, newest in others if revision != pod.revision and newest <= pod.created_at
        ]
        if older:
            result[pod.uid] = (
                f"The rollout is blocked by its own old pods: {sum(n for n, _ in older)} of them use "
                f"{show(int(sum(size for _, size in older)))} GPUs, and the Deployment keeps them until this one runs. "
                "Set maxSurge: 0 and maxUnavailable: 1 in its rollingUpdate strategy."
            )
    return result
