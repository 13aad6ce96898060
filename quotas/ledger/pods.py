"""What the watcher sees of pods. Events may come twice or late: a workload only ever moves forward."""

from collections.abc import Collection, Iterable
from datetime import datetime
from uuid import uuid4

from quotas.ledger import cards, claims, load, owners, queueing, transitions
from quotas.ledger.admission import applicant_of
from quotas.ledger.models.workloads import BUILT_IN, State, Workload
from quotas.ledger.transactions import Book
from quotas.planner.admission import decide
from quotas.planner.amounts import covers
from quotas.planner.demand import Pod
from quotas.planner.policy_index import UNASSIGNED
from quotas.planner.queueing import Purpose
from quotas.planner.refusals import quotes_us


def record(book: Book, pods: Iterable[Pod], last_heard: datetime | None = None) -> None:
    """`last_heard` comes with a list, and with late events. Until then the watcher would have seen a pod end."""
    given = list(pods)
    pods = claims.with_gpu_claims(book.ledger, book.layout, given)
    # A pod with other devices only is left out, unless it was stored while they counted, or might have.
    counted = [pod for pod in pods if pod.claims or pod.gated or book.layout.rulebook.gpu_requests(pod.requests)]
    others = {pod.uid for pod in given if pod.requests or pod.claims} - {pod.uid for pod in counted}
    stored = {workload.uid for workload in book.by_uid(others)}
    counted += [pod for pod in pods if pod.uid in stored]
    pairs = list(zip(counted, book.workloads_of(counted), strict=True))
    claims.join(book, pairs)
    newly_bound = [(pod, workload) for pod, workload in pairs if pod.node and workload.state != State.RUNNING]
    for pod, workload in pairs:
        if workload.state != State.ENDED:
            _record(book, pod, workload, last_heard)
    cards.seat(book, newly_bound)
    load.note_bindings(book, pods)
    _victims_left(book, {pod.uid for pod in pods if pod.over})


def end_missing(book: Book, uids: Collection[str], last_heard: datetime | None = None) -> None:
    for workload in book.by_uid(uids):
        at = min(_estimated_end(last_heard or book.now, workload.deadline), book.now)
        transitions.end(book, workload, at, estimated=True)
    _victims_left(book, set(uids))


def missing_from_list(listed: Collection[str], started_at: datetime) -> list[str]:
    """A row younger than the list may be a pod that is younger too, and so may one that the webhook stored."""
    stored = Workload.objects.live().filter(first_seen_at__lt=started_at, confirmed=True).values_list("uid", flat=True)
    return [uid for uid in stored.iterator() if uid not in listed]


def begin_list(book: Book, *, with_claims: bool) -> None:
    """Where claims count from now on, GPU pods wait until the pods that use them are stored."""
    listed = [] if with_claims and book.ledger.ignores_claims else book.ledger.listed_resources
    book.update_ledger(listed_resources=listed, ignores_claims=not with_claims)


def finish_list(book: Book, own_resources: Iterable[str]) -> None:
    """Every pod that asks for the built-in resources or these is now stored, so others may be admitted."""
    listed = [BUILT_IN, *sorted(own_resources)]
    book.update_ledger(epoch=uuid4().hex)
    if listed != book.ledger.listed_resources:
        book.update_ledger(listed_resources=listed)
        queueing.widen_options(book, Workload.objects.in_line(), book.layout.nodes)
        book.to_serve |= {UNASSIGNED, *book.layout.rulebook.teams}


def _record(book: Book, pod: Pod, workload: Workload, last_heard: datetime | None) -> None:
    if workload.gated and not pod.gated:
        transitions.leave_line(book, workload)
    workload.confirmed, workload.gated = True, pod.gated
    owners.adopt(book, pod, workload)
    if pod.node and workload.state != State.RUNNING:
        _bind(book, pod, workload)
    if pod.over or (pod.deadline and workload.state != State.RUNNING):  # an unbound pod cannot bind once it terminates
        estimate = last_heard and _estimated_end(last_heard, pod.deadline)
        at = min(pod.ended_at or estimate or book.now, book.now)
        transitions.end(book, workload, at, estimated=bool(last_heard and not pod.ended_at))
    elif workload.state == State.RUNNING:
        workload.deadline = pod.deadline or workload.deadline
    else:
        workload.node_terms = pod.node_terms  # may be narrowed while the pod is gated
        workload.unschedulable = pod.unschedulable
        _note_message(book, pod, workload)
    book.put(workload)


def _estimated_end(last_heard: datetime, deadline: datetime | None) -> datetime:
    return max(last_heard, deadline or last_heard)


def _bind(book: Book, pod: Pod, workload: Workload) -> None:
    layout = book.layout
    amounts = layout.charge(workload.requests, pod.node)
    known = book.ledger.has_listed(layout.rulebook.gpu_requests(workload.requests))
    if known and not (workload.state == State.HELD and covers(workload.amounts, amounts)):
        workload.bypassed = not layout.rulebook.observes(workload.team)  # observing, the webhook routes nothing to us
        usage = book.usage(layout.rulebook.chain(workload.team))
        if refusal := decide(layout, usage, applicant_of(workload), [pod.node]).refusal:
            workload.would_refuse = refusal.text
    transitions.bind(book, workload, pod.node, amounts, pod.bound_at)


def _note_message(book: Book, pod: Pod, workload: Workload) -> None:
    """The scheduler's verdict shows whether its last attempt got as far as the filter."""
    if not pod.message:
        return
    was_ours, is_ours = quotes_us(workload.message), quotes_us(pod.message)
    workload.message = pod.message
    if not pod.unschedulable or was_ours == is_ours or not workload.refusal_code:
        return
    if is_ours and not workload.refused_by_filter and not workload.refused_by_preempt:
        workload.refused_by_filter = True
        book.to_serve.add(workload.team)
    elif was_ours and workload.refused_by_preempt:
        workload.refused_by_filter = False
    elif was_ours:
        transitions.leave_line(book, workload)  # it waits for a node now, and quota kept for it would idle


def _victims_left(book: Book, gone: set[str]) -> None:
    if gone:
        reserved = Workload.objects.filter(reserved_for__in=[Purpose.PREEMPTION, Purpose.TURN])
        for workload in book.load(reserved.exclude(victims=[])):
            if gone.intersection(workload.victims):
                workload.victims, workload.reserved_at = [], book.now
                book.put(workload)
