"""The API server's questions about a pod that is being created or bound.

The `check_` functions store the pod and take its hold, so they are for the API server alone. The others write nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from django.conf import settings

from quotas.ledger import admission, claims, owners, state, transitions
from quotas.ledger.lock import open_book
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.transactions import Book
from quotas.planner import gate, refusals
from quotas.planner.demand import Pod, Share
from quotas.planner.refusals import Refusal
from quotas.planner.snapshot import Layout
from quotas.planner.usage import Usage

DEFAULT_SCHEDULER = "default-scheduler"


@dataclass(frozen=True)
class Changes:
    gate: bool = False
    scheduler: str = ""
    tolerations: list[dict[str, str]] = field(default_factory=list)
    warning: str = ""


def changes_for(pod: Pod, has_claims: bool) -> Changes:
    """A claim made from a template does not exist yet, so a pod with only claims is routed and not gated."""
    layout = state.current_layout()
    rulebook, team = layout.rulebook, layout.team_of(pod.namespace)
    requests = rulebook.gpu_requests(pod.requests)
    if rulebook.observes(team) or not (requests or has_claims):
        return Changes()
    protected = rulebook.protects(pod.priority_class, pod.owner_kind or "Pod")
    refusal = gate.judge(layout, Usage(), pod.namespace, requests, pod.node_terms, {}, protected).refusal
    unbound = not pod.node
    return Changes(
        gate=settings.GATE and unbound and bool(requests),
        scheduler=settings.SCHEDULER_NAME if unbound and pod.scheduler in ("", DEFAULT_SCHEDULER) else "",
        tolerations=_tolerations(layout, team, list(requests)),
        warning=f"this pod cannot start under the present policy: {refusal.text}"
        if refusal and refusal.code.permanent
        else "",
    )


def check_creation(pod: Pod, *, dry_run: bool) -> Refusal | None:
    """A pod that names its node is checked now. Any other is stored, since its binding will carry only a UID."""
    if dry_run:
        return judge_creation(pod, dry_run=True)
    pod = _whatever_the_load(pod)
    if pod.node:  # it is bound as soon as it exists, so a hold for one that never does must end soon
        pod = replace(pod, binds_slowly=False, gang="")
    ledger = state.read_ledger()
    layout = state.layout_at(ledger)
    if not layout.rulebook.gpu_requests(pod.requests) and not pod.claims:
        return None
    _store(claims.with_gpu_claims(ledger, layout, [pod])[0])
    refusal = admission.filter_nodes(replace(pod, node=""), [pod.node]).refusal if pod.node else None
    if refusal == refusals.UNKNOWN_OWNERS:
        _keep_for_its_owners(pod.uid)
    elif refusal:
        _forget(pod.uid)
    return refusal


def check_binding(namespace: str, name: str, uid: str, node: str, *, dry_run: bool) -> Refusal | None:
    """A pod that is not stored has no GPUs. With no UID it may be any of that name, so each must fit."""
    if dry_run:
        return None
    for pod in _stored_pods(namespace, name, uid):
        if refusal := admission.filter_nodes(_whatever_the_load(pod), [node]).refusal:
            return refusal
    return None


def judge_creation(pod: Pod, *, dry_run: bool) -> Refusal | None:
    return _judge(pod, pod.node, needs_list=not dry_run) if pod.node else None


def judge_binding(namespace: str, name: str, uid: str, node: str, *, dry_run: bool) -> Refusal | None:
    pods = () if dry_run else _stored_pods(namespace, name, uid)
    return next(filter(None, (_judge(pod, node, needs_list=True) for pod in pods)), None)


def _stored_pods(namespace: str, name: str, uid: str) -> Iterator[Pod]:
    rows = Workload.objects.filter(namespace=namespace, name=name, state__in=[State.WAITING, State.HELD])
    for known in (rows.filter(uid=uid) if uid else rows).order_by("-confirmed", "id"):
        shares = tuple(Share(*share) for share in known.shares)
        yield Pod(known.uid, namespace, name, known.requests, shares, claims=tuple(known.claims))


def _judge(pod: Pod, node: str, *, needs_list: bool) -> Refusal | None:
    """Twice, since the pod's hold is being taken meanwhile. Read in part, it would count against the pod itself."""
    return _judge_once(pod, node, needs_list) and _judge_once(pod, node, needs_list)


def _judge_once(pod: Pod, node: str, needs_list: bool) -> Refusal | None:
    book, pod = Book(state.read_ledger()), _whatever_the_load(pod)
    rulebook = book.layout.rulebook
    (workload,) = book.workloads_of([pod])
    requests = rulebook.gpu_requests(workload.requests)
    if not requests or rulebook.observes(workload.team):
        return None
    if needs_list and not book.ledger.has_listed(requests):
        return refusals.NOT_READY
    usage = book.usage(rulebook.family(workload.team) if workload.protected else rulebook.chain(workload.team))
    verdict = admission.judge_nodes(book.ledger, book.layout, usage, pod, admission.applicant_of(workload), [node])
    return owners.as_far_as_known(book, workload, verdict.refusal) if verdict.refusal else None


def _whatever_the_load(pod: Pod) -> Pod:
    """The node is chosen, so its load is no reason to refuse. A DaemonSet's pod is exempt from load."""
    return replace(pod, is_daemon=True)


def _store(pod: Pod) -> None:
    with open_book() as book:
        if pod.claims or book.layout.rulebook.gpu_requests(pod.requests):
            (workload,) = book.workloads_of([pod])
            workload.confirmed = workload.pk is not None and workload.confirmed
            claims.join(book, [(replace(pod, node=""), workload)])
            book.put(workload)


def _keep_for_its_owners(uid: str) -> None:
    """The watcher reads them for this row, and the controller's next attempt is judged by what it found."""
    with open_book() as book:
        for workload in book.by_uid([uid]):
            transitions.leave_line(book, workload)


def _forget(uid: str) -> None:
    """The pod will never exist, and its controller will try again many times."""
    with open_book():
        Workload.objects.filter(uid=uid, state=State.WAITING, confirmed=False, reserved_for="").delete()


def _tolerations(layout: Layout, team: str, resources: list[str]) -> list[dict[str, str]]:
    policy = layout.rulebook.policy
    pools = (pool for pool in policy.pools if layout.rulebook.may_use(team, pool))
    wanted = [
        {"key": t.key, "operator": "Equal", "value": t.value, "effect": t.effect} for p in pools for t in p.taints
    ]
    guarded = resources if policy.guard.resources and policy.guard.method != "filter" else []
    return wanted + [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in guarded]
