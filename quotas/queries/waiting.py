"""Why each pod waits, where it stands in line, and what would let it start."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Count, Max, Sum

from quotas.models import Workload
from quotas.models.ledger import State
from quotas.queries.room import Room
from quotas.rules import refusals
from quotas.rules.amounts import show
from quotas.rules.layout import Layout
from quotas.rules.line import Purpose
from quotas.rules.outlook import Option
from quotas.rules.refusals import Code
from quotas.rules.rulebook import UNASSIGNED, Rulebook
from quotas.services import state

_ADVICE = {
    Code.NO_CARD: "It has quota. One card must have room for each container: free parts of two do not add up.",
    Code.BAD_SHARE: "Ask for less than one card, or for whole cards.",
    Code.OVERLOADED: "The nodes that it could use are over a load limit. It starts when their load falls.",
    Code.GUARDED: "Its nodes are kept for other devices. An administrator can exempt it from the guard.",
    Code.UNKNOWN_CLAIM: "Its ResourceClaim and that claim's DeviceClass must both exist.",
}


@dataclass(frozen=True)
class Explanation:
    reason: str  # as the scheduler got it, or else the scheduler's own
    advice: str
    options: list[Option]
    place: int | None  # among the pods that wait for quota in its team tree
    line_length: int
    blocked_by_own_rollout: bool


def explain(pods: Collection[Workload]) -> dict[str, Explanation]:
    """For those of the pods that wait, by UID. The number of queries does not depend on how many they are."""
    waiting = [pod for pod in pods if pod.state == State.WAITING]
    if not waiting:
        return {}
    ledger = state.read_ledger()
    layout = state.layout_at(ledger)
    rulebook, room = layout.rulebook, Room(layout)
    usage = state.read_usage({name for pod in waiting for name in rulebook.chain(pod.team)})
    lines, old_pods = _lines(rulebook, waiting), _old_pods(waiting)
    found: dict[str, list[Option]] = {}
    explanations = {}
    for pod in waiting:
        shape = repr((pod.team, pod.requests, pod.node_terms, pod.reserved))
        if shape not in found:
            found[shape] = room.options(usage, pod.team, pod.requests, pod.node_terms, reserved=pod.reserved)
        options, line = found[shape], lines[rulebook.chain(pod.team)[-1]]
        advice = _regardless_of_room(layout, pod, bool(ledger.listed_resources))
        rollout = "" if advice else _rollout_advice(old_pods.get(pod.uid), options)
        explanations[pod.uid] = Explanation(
            _reason(pod),
            advice or rollout or _room_advice(pod, options, line.get(pod.uid, 1)),
            options,
            line.get(pod.uid),
            len(line),
            bool(rollout),
        )
    return explanations


def _reason(pod: Workload) -> str:
    if pod.refusal and (pod.refused_by_filter or not pod.message or refusals.quotes_us(pod.message)):
        return pod.refusal
    return pod.message.partition(". ")[0] or "The scheduler has not tried this pod yet."


def _lines(rulebook: Rulebook, pods: list[Workload]) -> dict[str, dict[str, int]]:
    """For the root of each team tree, the place of each pod."""
    roots = {rulebook.chain(pod.team)[-1] for pod in pods}
    root_of = {team: root for root in roots for team in rulebook.subtree(root)}
    lines: dict[str, dict[str, int]] = defaultdict(dict)
    for uid, team in Workload.objects.in_line().filter(team__in=root_of).values_list("uid", "team"):
        line = lines[root_of[team]]
        line[uid] = len(line) + 1
    return lines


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


def _regardless_of_room(layout: Layout, pod: Workload, listed: bool) -> str:
    if not listed:
        return "The portal is still reading the cluster's pods. GPU pods wait until it has them all."
    denied = pod.team == UNASSIGNED and layout.rulebook.policy.settings.unassigned_namespaces == "deny"
    if denied and not layout.rulebook.observes(pod.team):
        return f"An administrator must give the namespace {pod.namespace} to a team."
    if pod.refusal_code in _ADVICE and not pod.reserved_for:
        return _ADVICE[Code(pod.refusal_code)]
    if pod.reserved_for == Purpose.TURN:
        return "It is this pod's turn: quota is set aside, and the scheduler is being asked to try again."
    if pod.reserved_for == Purpose.PREEMPTION:
        return "Quota is set aside, and pods of lower priority are making way."
    return ""


def _rollout_advice(old: tuple[int, int] | None, options: list[Option]) -> str:
    if not old or not options or not options[0].possible or (options[0].room.pods and not options[0].refusal):
        return ""
    return (
        f"The rollout is blocked by its own old pods: {old[0]} of them hold {show(old[1])} GPUs, and the Deployment "
        "keeps them until this one runs. Set maxSurge: 0 and maxUnavailable: 1 in its rollingUpdate strategy."
    )


def _room_advice(pod: Workload, options: list[Option], place: int) -> str:
    if not options:
        return "No node both matches the pod's selector and offers the GPUs that it asks for."
    best = options[0]
    if best.refusal or not best.room.pods:
        kept = " It has waited long, so quota that frees up is kept for it." if pod.reserved_for == Purpose.KEPT else ""
        behind = place > 1 and best.possible and best.refusal
        return best.advice + (kept or (" Pods ahead in line may take that room first." if behind else ""))
    if pod.message and not refusals.quotes_us(pod.message):
        return f"{best.advice} Something else holds it back, such as CPU, memory, a taint or a volume."
    return f"{best.advice} It waits for the scheduler {pod.scheduler or 'default-scheduler'} to try it."
