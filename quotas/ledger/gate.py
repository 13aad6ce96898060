"""Pods that wait at our scheduling gate. They stand in the same queue as those that the filter refused."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db.models import F, Q

from quotas.ledger import owners, queueing, transitions
from quotas.ledger.cached_sql import any_exists
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.ledger.upkeep import NOT_BUSY, Busy, PodRef
from quotas.planner import gate
from quotas.planner.admission import Verdict
from quotas.planner.amounts import ANY
from quotas.planner.differences import changed_namespaces, only_namespaces_differ
from quotas.planner.queueing import DUE, Purpose
from quotas.planner.refusals import UNKNOWN_OWNERS
from quotas.planner.snapshot import Snapshot

_WAITING = Workload.objects.filter(gated=True, state=State.WAITING)
_ASKS = ("team", "namespace", "requests", "node_terms", "protected")
_REVIEWED = (*_ASKS, "refused_by_filter", "options", "refusal", "awaits_gang")

# Has a pod's turn come, or is one still to be judged?
has_work = any_exists(
    _WAITING.filter(reserved_for__in=DUE), _WAITING.untended().filter(Q(refused_by_filter=False) | Q(refusal=""))
)


class Pass(NamedTuple):
    """A pod whose quota is held and whose gate is still there."""

    pod: PodRef
    affinity: gate.Affinity


class Notice(NamedTuple):
    pod: PodRef
    text: str


def review(txn: LedgerTransaction, *, everyone: bool, since: Snapshot | None = None) -> None:
    """Put newcomers in the queue. After a change to the policy or the nodes, look at everyone again.

    `since` is the snapshot of the last such look. If only namespaces have changed, only their pods are looked at again.
    """
    txn.save_rows()
    snapshot = txn.snapshot
    rows = _WAITING.all() if everyone else _WAITING.untended().filter(refused_by_filter=False)
    if everyone and since and only_namespaces_differ(since, snapshot):
        rows = rows.filter(Q(refused_by_filter=False) | Q(namespace__in=changed_namespaces(since, snapshot)))
    kinds = list(rows.values_list(*_REVIEWED, named=True).distinct())
    usage = txn.usage({name for team in {kind.team for kind in kinds} for name in snapshot.policy_index.family(team)})
    verdicts: dict[str, Verdict] = {}

    def news_for(pod: Any) -> Verdict | None:
        shape = repr((pod.namespace, pod.requests, pod.node_terms, pod.protected))
        if shape not in verdicts:
            verdicts[shape] = gate.judge(
                snapshot, usage, pod.namespace, pod.requests, pod.node_terms, {}, pod.protected
            )
        verdict = verdicts[shape]
        has_new_reason = verdict.refusal and verdict.refusal.text != pod.refusal and not pod.awaits_gang
        return verdict if not pod.refused_by_filter or pod.options != verdict.options or has_new_reason else None

    rows = rows.filter(team__in={kind.team for kind in kinds if news_for(kind)})  # most kinds have no news
    changed = {pod.uid: news for pod in rows.values_list("uid", *_REVIEWED, named=True) if (news := news_for(pod))}
    for workload in txn.by_uid(changed):
        _note(txn, workload, changed[workload.uid])


def take_turns(txn: LedgerTransaction, most: int) -> None:
    """Turn reservations into holds, by the policy as it is now."""
    held = []
    for workload in txn.load(Workload.objects.in_queue().filter(gated=True, reserved_for__in=DUE)[:most]):
        verdict = _judge(txn, workload)
        # A wider hold could take a model's quota from the next member of its gang.
        needs = workload.reserved if verdict.passed and workload.reserved_for == Purpose.PROMISED else verdict.needs
        if verdict.passed:
            transitions.admit_at_gate(txn, workload, needs)
            held.append(workload)
        else:
            txn.release(workload)
            _note(txn, workload, verdict)
    may_grow = [pod for pod in held if not pod.binds_slowly and _may_get_new_node(txn.snapshot, pod)]
    for workload in queueing.without_free_node(txn, may_grow):
        workload.binds_slowly = True
        txn.put(workload)


def passes(snapshot: Snapshot, most: int, busy: Busy = NOT_BUSY) -> list[Pass]:
    rows = busy.left_out_of(Workload.objects.filter(gated=True, state=State.HELD)).order_by(
        "-priority", "queued_at", "id"
    )[:most]
    affinities: dict[str, gate.Affinity] = {}
    found = []
    for uid, namespace, name, team, requests in rows.values_list("uid", "namespace", "name", "team", "requests"):
        if (shape := repr((team, sorted(requests)))) not in affinities:
            unchanged = snapshot.policy_index.observes(team) or not snapshot.policy_index.gpu_requests(requests)
            affinities[shape] = gate.Affinity([], []) if unchanged else gate.affinity_for(snapshot, team, requests)
        found.append(Pass(PodRef(uid, namespace, name), affinities[shape]))
    return found


def mark_lifted(txn: LedgerTransaction, uids: Iterable[str]) -> None:
    for workload in txn.by_uid(uids):
        if workload.requests or workload.claims:
            workload.gated = False
            txn.put(workload)
        else:  # stored only for its gate, so no later event would end it
            txn.delete(workload)


def notices(most: int, busy: Busy = NOT_BUSY) -> list[Notice]:
    """Reasons that no Event has told yet. Reading a pod's owners takes a moment, which is not worth one."""
    untold = Workload.objects.in_queue().untended().exclude(announced=F("refusal"))
    rows = busy.left_out_of(untold).exclude(refusal__in=["", UNKNOWN_OWNERS.text])[:most]
    return [Notice(PodRef(*row[:3]), row[3]) for row in rows.values_list("uid", "namespace", "name", "refusal")]


def mark_announced(txn: LedgerTransaction, told: Iterable[Notice]) -> None:
    texts = {notice.pod.uid: notice.text for notice in told}
    for workload in txn.by_uid(texts):
        workload.announced = texts[workload.uid]
        txn.put(workload)


def explain_passed_over(txn: LedgerTransaction) -> None:
    """Newcomers are judged together, so some that fitted then have since lost the room to those ahead of them."""
    for workload in txn.load(Workload.objects.in_queue().untended().filter(refusal="").exclude(reserved_for__in=DUE)):
        _note(txn, workload, _judge(txn, workload))


def _judge(txn: LedgerTransaction, pod: Workload) -> Verdict:
    usage = txn.usage(txn.snapshot.policy_index.family(pod.team))
    return gate.judge(txn.snapshot, usage, pod.namespace, pod.requests, pod.node_terms, pod.reserved, pod.protected)


def _note(txn: LedgerTransaction, workload: Workload, verdict: Verdict) -> None:
    refusal = owners.as_far_as_known(txn, workload, verdict.refusal) if verdict.refusal else None
    transitions.refuse_at_gate(txn, workload, verdict.options, refusal)


def _may_get_new_node(snapshot: Snapshot, workload: Workload) -> bool:
    return bool(workload.amounts.keys() - snapshot.models_on_nodes - {ANY}) or snapshot.is_autoscaled
