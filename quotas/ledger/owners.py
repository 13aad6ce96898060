"""Pods' chains of owners, which decide whether `protectedOwnerKinds` covers them."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q

from quotas.ledger import transitions
from quotas.ledger.models.workloads import Workload
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner import refusals
from quotas.planner.demand import Owner, Pod
from quotas.planner.refusals import Code, Refusal

FORBIDDEN = "(forbidden)"  # ends a chain that the watcher had no right to read further


class Unread(NamedTuple):
    namespace: str
    controller: Owner


def unread() -> list[Unread]:
    rows = Workload.objects.live().filter(owners_unread=True).values_list("namespace", "controller").distinct()
    return [Unread(namespace, Owner(*controller)) for namespace, controller in rows]


def cut_short() -> list[Unread]:
    """The watcher may have been given the right since."""
    rows = Workload.objects.live().filter(kinds_above__icontains=FORBIDDEN)
    return [Unread(space, Owner(*owner)) for space, owner in rows.values_list("namespace", "controller").distinct()]


def record(txn: LedgerTransaction, chains: Iterable[tuple[Unread, list[str]]]) -> None:
    """Each with the kinds of the owners above it."""
    kinds_above = dict(chains)
    namespaces = {namespace for namespace, _ in kinds_above}
    incomplete = Q(owners_unread=True) | Q(kinds_above__icontains=FORBIDDEN)
    rows = Workload.objects.live().filter(incomplete, namespace__in=namespaces)
    facts = rows.values_list("uid", "namespace", "controller")
    for pod in txn.by_uid(uid for uid, namespace, owner in facts if Unread(namespace, Owner(*owner)) in kinds_above):
        pod.owners_unread, pod.kinds_above = False, kinds_above[Unread(pod.namespace, Owner(*pod.controller))]
        follow_protection(txn, pod)
        if pod.refusal == refusals.UNKNOWN_OWNERS.text:
            txn.replan = True
            if pod.protected:
                transitions.ask_again(txn, pod)
        txn.put(pod)


def adopt(txn: LedgerTransaction, pod: Pod, workload: Workload) -> None:
    """For a row from a release that kept no controller. An owner that a pod gains later protects nothing."""
    if pod.controller and not workload.controller and pod.owner_kind == workload.owner_kind:
        workload.controller, workload.owners_unread = list(pod.controller), True
        follow_protection(txn, workload)


def follow_protection(txn: LedgerTransaction, pod: Workload) -> None:
    """The caller puts the pod."""
    pod.protected = pod.is_protected_under(txn.snapshot.policy_index)


def as_far_as_known(txn: LedgerTransaction, pod: Workload, refusal: Refusal) -> Refusal:
    """A pod whose owners are not read yet is treated as protected, but must not be told that it is."""
    is_sure = not pod.owners_unread or txn.snapshot.policy_index.protects(pod.priority_class, pod.owner_kind)
    about_protection = refusal.code in (Code.GUARANTEE_FULL, Code.NO_GUARANTEE)
    return refusals.UNKNOWN_OWNERS if about_protection and not is_sure else refusal
