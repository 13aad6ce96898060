"""Why each pod waits, its position in the queue, and what would let it start."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from django.db.models import Count, Max, Q, Sum

from quotas.common.printing import counted
from quotas.ledger import gangs, state
from quotas.ledger.models.reclaim import Reclaim, Stage
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.reclaim.beginning import SECOND_TRY_AFTER
from quotas.planner import refusals
from quotas.planner.amounts import show
from quotas.planner.fit import Option
from quotas.planner.guarantees import Standing
from quotas.planner.policy_index import UNASSIGNED, PolicyIndex
from quotas.planner.refusals import Code
from quotas.planner.snapshot import Snapshot
from quotas.planner.turns import Purpose
from quotas.workloads.in_queue import Position, positions
from quotas.workloads.room import Room

_BY_STAGE: dict[str, str] = {
    Stage.OBSERVED: "It is within its team's guarantee. Pods that borrow GPUs would be evicted for it, but the team "
    "is in observe mode.",
    Stage.EVICTING: "It is within its team's guarantee. A node and quota are reserved for it, and pods that borrow "
    "GPUs are being evicted.",
    Stage.CLEARED: "Pods that borrowed GPUs were evicted for it, and the scheduler is being asked to try it again.",
    Stage.FAILED: "Pods that borrowed GPUs were evicted for it, but it still got no node. No more will be evicted "
    "for it for 10 minutes. Look for a volume, a port or a pod affinity that stops it.",
}
_BY_PRIORITY = {stage: text.replace("that borrowed GPUs", "of lower priority") for stage, text in _BY_STAGE.items()}
_BY_PRIORITY[Stage.EVICTING] = "Nodes and quota are reserved for it, and pods of lower priority are being evicted."


@dataclass(frozen=True)
class Explanation:
    reason: str  # as the scheduler got it, or else the scheduler's own
    advice: str
    options: list[Option]
    place: int | None  # among the pods that wait for the same quota, or the same nodes
    line_length: int
    blocked_by_own_rollout: bool


def explain(pods: Collection[Workload]) -> dict[str, Explanation]:
    """For those of the pods that wait, by UID. The number of queries does not depend on how many they are."""
    waiting = [pod for pod in pods if pod.state == State.WAITING]
    if not waiting:
        return {}
    ledger = state.read_ledger()
    snapshot = state.snapshot_at(ledger)
    policy_index, room = snapshot.policy_index, Room(snapshot)
    usage = state.read_usage({name for pod in waiting for name in policy_index.family(pod.team)})
    queue, old_pods = positions(ledger, snapshot, waiting), _old_pods(waiting)
    reclaims, standing = reclaim_advice(waiting, ledger.now), Standing(policy_index, usage.used, usage.reserved)
    found: dict[str, list[Option]] = {}
    explanations = {}
    for pod in waiting:
        shape = repr((pod.team, pod.requests, pod.node_terms, pod.reserved, pod.protected))
        if shape not in found:
            found[shape] = room.options(
                usage, pod.team, pod.requests, pod.node_terms, reserved=pod.reserved, protected=pod.protected
            )
        options, position = found[shape], queue[pod.uid]
        advice = _regardless_of_room(snapshot, pod, bool(ledger.listed_resources)) or reclaims.get(
            gangs.key_of(pod), ""
        )
        rollout = "" if advice else _rollout_advice(old_pods.get(pod.uid), options)
        notes = _reserved_nodes(pod, position) + _guarantee(policy_index, standing, pod, options)
        explanations[pod.uid] = Explanation(
            _reason(pod),
            advice or rollout or _room_advice(pod, options, position) + notes,
            options,
            position.place,
            position.length,
            bool(rollout),
        )
    return explanations


def _reason(pod: Workload) -> str:
    if pod.refusal and (pod.refused_by_filter or pod.awaits_gang or not pod.message or refusals.quotes_us(pod.message)):
        return pod.refusal
    return pod.message.partition(". ")[0] or "The scheduler has not tried this pod yet."


def reclaim_advice(pods: list[Workload], now: datetime) -> dict[str, str]:
    """By preemptor."""
    lately = Q(ended_at=None) | Q(stage=Stage.FAILED, ended_at__gt=now - SECOND_TRY_AFTER)
    rows = Reclaim.objects.filter(lately, claimant__in=set(map(gangs.key_of, pods))).exclude(places={})
    advice = {}
    for preemptor, stage, evict_at, by_priority in rows.values_list("claimant", "stage", "evict_at", "by_priority"):
        minutes = ceil((evict_at - now) / timedelta(minutes=1))
        notice = f" Their notice period ends within {minutes} min." if stage == Stage.EVICTING and minutes > 0 else ""
        advice[preemptor] = (_BY_PRIORITY if by_priority else _BY_STAGE)[stage] + notice
    return advice


def _guarantee(policy_index: PolicyIndex, standing: Standing, pod: Workload, options: list[Option]) -> str:
    """Why a pod that lacks room has no reclaim, although it is within the guarantee."""
    blocked = (o for o in options if (o.refusal.code == Code.QUOTA_FULL if o.refusal else not o.room.pods))
    demands = (Counter(option.demand) - Counter(pod.reserved) for option in blocked if option.possible)
    if pod.awaits_gang or not any(demand and standing.is_within(pod.team, demand) for demand in demands):
        return ""
    if not policy_index.policy.settings.reclaim:
        return " It is within its team's guarantee, but reclaim is off, so guarantees are not enforced."
    return " It is within its team's guarantee, but no borrowing pods have been found that may be evicted for it now."


def _reserved_nodes(pod: Workload, position: Position) -> str:
    if pod.reserved_for != Purpose.KEPT or not position.reserved_nodes:
        return ""
    return f" Room on {counted(position.reserved_nodes, 'node')} is reserved for it, and builds up as pods there end."


def _old_pods(pods: list[Workload]) -> dict[str, tuple[int, int]]:
    """How many pods of earlier revisions of each pod's Deployment still run, and what they hold."""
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
            result[pod.uid] = (sum(n for n, _ in older), int(sum(size for _, size in older)))
    return result


def _regardless_of_room(snapshot: Snapshot, pod: Workload, listed: bool) -> str:
    if not listed:
        return "The portal is still reading the cluster's pods. GPU pods wait until it has them all."
    denied = pod.team == UNASSIGNED and snapshot.policy_index.policy.settings.unassigned_namespaces == "deny"
    if denied and not snapshot.policy_index.observes(pod.team):
        return f"An administrator must give the namespace {pod.namespace} to a team."
    if pod.refusal_code in refusals.ADVICE and not pod.reserved_for:
        return refusals.ADVICE[pod.refusal_code]
    if pod.reserved_for == Purpose.TURN:
        return "It is this pod's turn: quota is reserved for it, and the scheduler is being asked to try it again."
    if pod.reserved_for == Purpose.PROMISED and pod.gang_started_at:
        return "Its gang has quota and nodes, and this pod's part is reserved until the scheduler binds it."
    if pod.reserved_for == Purpose.PREEMPTION:
        return "Quota is reserved for it, and the scheduler is preempting pods of lower priority to make room."
    return ""


def _rollout_advice(old: tuple[int, int] | None, options: list[Option]) -> str:
    if not old or not options or not options[0].possible or (options[0].room.pods and not options[0].refusal):
        return ""
    return (
        f"The rollout is blocked by its own old pods: {old[0]} of them use {show(old[1])} GPUs, and the Deployment "
        "keeps them until this one runs. Set maxSurge: 0 and maxUnavailable: 1 in its rollingUpdate strategy."
    )


def _room_advice(pod: Workload, options: list[Option], position: Position) -> str:
    if not options:
        return "No node both matches the pod's selector and offers the GPUs that it asks for."
    best, place, code = options[0], position.place or 1, position.reason and position.reason.code
    if pod.awaits_gang and code == Code.NO_NODES:
        return "Ask for fewer or smaller pods, or let them use more nodes. Meanwhile the gang holds nothing."
    if pod.awaits_gang:
        return "It is part of a gang, whose pods start together once all exist and there are quota and nodes for all."
    if code == Code.NO_NODES and best.possible and best.room.nodes:
        return "No node that it may use is large enough, or it tolerates the taints of none. Check its CPU and memory."
    if best.refusal or not best.room.pods:
        kept = (
            " It has waited long, so freed quota is reserved for it."
            if pod.reserved_for == Purpose.KEPT and best.refusal
            else ""
        )
        behind = place > 1 and best.possible and best.refusal
        return best.advice + (kept or (" Pods ahead of it in the queue may get that quota first." if behind else ""))
    if pod.refusal_code == Code.NODE_KEPT:
        return (
            "The nodes with room are reserved for jobs ahead of it. If it declares a longest run time that ends "
            "before they need the room (activeDeadlineSeconds), it may run there meanwhile."
        )
    if code == Code.NO_ROOM and pod.gated:
        return "The free GPUs are reserved for other jobs, or their nodes lack CPU or memory. Other pods must end."
    if pod.message and not refusals.quotes_us(pod.message):
        return f"{best.advice} Something else stops it, such as CPU, memory, a taint or a volume."
    return f"{best.advice} It waits for the scheduler {pod.scheduler or 'default-scheduler'} to try it."
