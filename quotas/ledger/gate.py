"""Pods that wait at our scheduling gate. They stand in the same line as those that the filter refused."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db.models import F, Q

from quotas.ledger import owners, queueing, transitions
from quotas.ledger.cached_sql import any_exists
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.transactions import Book
from quotas.ledger.upkeep import NOT_BUSY, Busy, PodRef
from quotas.planner import gate
from quotas.planner.admission import Verdict
from quotas.planner.amounts import ANY
from quotas.planner.differences import changed_namespaces, only_namespaces_differ
from quotas.planner.queueing import DUE, Purpose
from quotas.planner.refusals import UNKNOWN_OWNERS
from quotas.planner.snapshot import Layout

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


def review(book: Book, *, everyone: bool, since: Layout | None = None) -> None:
    """Put newcomers in line. After a change to the policy or the nodes, look at everyone again.

    `since` is the layout of the last such look. If only namespaces have changed, only their pods are looked at again.
    """
    book.save_rows()
    layout = book.layout
    rows = _WAITING.all() if everyone else _WAITING.untended().filter(refused_by_filter=False)
    if everyone and since and only_namespaces_differ(since, layout):
        rows = rows.filter(Q(refused_by_filter=False) | Q(namespace__in=changed_namespaces(since, layout)))
    kinds = list(rows.values_list(*_REVIEWED, named=True).distinct())
    usage = book.usage({name for team in {kind.team for kind in kinds} for name in layout.rulebook.family(team)})
    verdicts: dict[str, Verdict] = {}

    def news_for(pod: Any) -> Verdict | None:
        shape = repr((pod.namespace, pod.requests, pod.node_terms, pod.protected))
        if shape not in verdicts:
            verdicts[shape] = gate.judge(layout, usage, pod.namespace, pod.requests, pod.node_terms, {}, pod.protected)
        verdict = verdicts[shape]
        has_new_reason = verdict.refusal and verdict.refusal.text != pod.refusal and not pod.awaits_gang
        return verdict if not pod.refused_by_filter or pod.options != verdict.options or has_new_reason else None

    rows = rows.filter(team__in={kind.team for kind in kinds if news_for(kind)})  # most kinds have no news
    changed = {pod.uid: news for pod in rows.values_list("uid", *_REVIEWED, named=True) if (news := news_for(pod))}
    for workload in book.by_uid(changed):
        _note(book, workload, changed[workload.uid])


def take_turns(book: Book, most: int) -> None:
    """Turn reservations into holds, by the policy as it is now."""
    held = []
    for workload in book.load(Workload.objects.in_line().filter(gated=True, reserved_for__in=DUE)[:most]):
        verdict = _judge(book, workload)
        # A wider hold could take a model's quota from the next member of its gang.
        needs = workload.reserved if verdict.passed and workload.reserved_for == Purpose.PROMISED else verdict.needs
        if verdict.passed:
            transitions.admit_at_gate(book, workload, needs)
            held.append(workload)
        else:
            book.release(workload)
            _note(book, workload, verdict)
    may_grow = [pod for pod in held if not pod.binds_slowly and _may_get_new_node(book.layout, pod)]
    for workload in queueing.without_free_node(book, may_grow):
        workload.binds_slowly = True
        book.put(workload)


def passes(layout: Layout, most: int, busy: Busy = NOT_BUSY) -> list[Pass]:
    rows = busy.left_out_of(Workload.objects.filter(gated=True, state=State.HELD)).order_by(
        "-priority", "queued_at", "id"
    )[:most]
    affinities: dict[str, gate.Affinity] = {}
    found = []
    for uid, namespace, name, team, requests in rows.values_list("uid", "namespace", "name", "team", "requests"):
        if (shape := repr((team, sorted(requests)))) not in affinities:
            unchanged = layout.rulebook.observes(team) or not layout.rulebook.gpu_requests(requests)
            affinities[shape] = gate.Affinity([], []) if unchanged else gate.affinity_for(layout, team, requests)
        found.append(Pass(PodRef(uid, namespace, name), affinities[shape]))
    return found


def mark_lifted(book: Book, uids: Iterable[str]) -> None:
    for workload in book.by_uid(uids):
        if workload.requests or workload.claims:
            workload.gated = False
            book.put(workload)
        else:  # stored only for its gate, so no later event would end it
            book.delete(workload)


def notices(most: int, busy: Busy = NOT_BUSY) -> list[Notice]:
    """Reasons that no Event has told yet. Reading a pod's owners takes a moment, which is not worth one."""
    untold = Workload.objects.in_line().untended().exclude(announced=F("refusal"))
    rows = busy.left_out_of(untold).exclude(refusal__in=["", UNKNOWN_OWNERS.text])[:most]
    return [Notice(PodRef(*row[:3]), row[3]) for row in rows.values_list("uid", "namespace", "name", "refusal")]


def mark_announced(book: Book, told: Iterable[Notice]) -> None:
    texts = {notice.pod.uid: notice.text for notice in told}
    for workload in book.by_uid(texts):
        workload.announced = texts[workload.uid]
        book.put(workload)


def explain_passed_over(book: Book) -> None:
    """Newcomers are judged together, so some that fitted then have since lost the room to those ahead of them."""
    for workload in book.load(Workload.objects.in_line().untended().filter(refusal="").exclude(reserved_for__in=DUE)):
        _note(book, workload, _judge(book, workload))


def _judge(book: Book, pod: Workload) -> Verdict:
    usage = book.usage(book.layout.rulebook.family(pod.team))
    return gate.judge(book.layout, usage, pod.namespace, pod.requests, pod.node_terms, pod.reserved, pod.protected)


def _note(book: Book, workload: Workload, verdict: Verdict) -> None:
    refusal = owners.as_far_as_known(book, workload, verdict.refusal) if verdict.refusal else None
    transitions.refuse_at_gate(book, workload, verdict.options, refusal)


def _may_get_new_node(layout: Layout, workload: Workload) -> bool:
    return bool(workload.amounts.keys() - layout.models_on_nodes - {ANY}) or layout.is_autoscaled
