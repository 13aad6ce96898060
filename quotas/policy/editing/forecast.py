"""The effects of another policy, from reads alone: the dry run of someone who may not take the ledger's lock.

It does to copies of the rows what `reconcile` and the queue do to the rows. Pods that start or end between the reads
can make it differ from the real change.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from django.conf import settings
from django.utils import timezone

from quotas.budgets import rules as budgets
from quotas.budgets.services import standings
from quotas.ledger import gangs
from quotas.ledger.models.workloads import Ledger, State, Workload
from quotas.planner import gangs as gang_rules
from quotas.planner import gate, queueing
from quotas.planner.amounts import Amounts, by_model, covers, distinct, widest, with_total
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.queueing import DUE, Openings, Purpose, Queue, Waiter
from quotas.planner.refusals import Refusal
from quotas.planner.snapshot import Snapshot
from quotas.planner.usage import Usage, count
from quotas.policy.editing import rules
from quotas.policy.editing.effects import Effects, StartingPod, read_taint_changes
from quotas.policy.spec import Policy


def snapshot_under(policy: Policy, present: Snapshot, now: datetime) -> Snapshot:
    unblocked = PolicyIndex(policy, present.policy_index.grants)
    spent = standings(_with_present_tree(policy, present.policy_index), unblocked.teams, now)
    blocks = budgets.blocks(unblocked, spent, timezone.get_default_timezone())
    return present.under(PolicyIndex(policy, unblocked.grants, blocks))


def effects(old: Snapshot, new: Snapshot, ledger: Ledger) -> Effects:
    pods = list(Workload.objects.live().order_by("demoted", "-priority", "queued_at", "id"))
    were_over = set(rules.excesses(old.policy_index, +_usage(old.policy_index, pods).used))
    were_due = {pod.uid for pod in pods if _is_in_queue(pod) and pod.reserved_for in DUE}
    moved = {pod.uid for pod in pods if old.ownership(pod.namespace) != new.ownership(pod.namespace)}
    _follow_snapshot(pods, old, new)
    usage = _usage(new.policy_index, pods)
    _widen_options(pods, old, new, moved)
    due = _due(new, usage, pods, ledger.now) - were_due if ledger.listed_resources else set()
    return Effects(
        [excess for excess in rules.excesses(new.policy_index, +usage.used) if excess not in were_over],
        [StartingPod(pod.team, pod.namespace, pod.name) for pod in pods if pod.uid in due and _is_in_queue(pod)],
        list(rules.moves(old, new)),
        read_taint_changes(old, new),
    )


def _with_present_tree(policy: Policy, present: PolicyIndex) -> PolicyIndex:
    """What a team has spent stays with the parent that it had, also when it is moved or deleted."""
    teams = dict(present.teams)
    for team in policy.teams:
        teams[team.name] = team.model_copy(update={"parent": teams.get(team.name, team).parent})
    return PolicyIndex(policy.model_copy(update={"teams": tuple(teams.values())}))


def _follow_snapshot(pods: Sequence[Workload], old: Snapshot, new: Snapshot) -> None:
    renamed = old.policy_index.naming != new.policy_index.naming
    examples = {(old.class_of[node], new.class_of[node]): node for node in new.nodes if renamed}.values()
    for pod in pods:
        runs, place = pod.state == State.RUNNING, (pod.requests, pod.node, pod.missing_from_node)
        team = new.team_after(pod.team, pod.namespace, pod.missing_from_namespace)
        if not runs and team != pod.team:
            pod.reserved_for, pod.reserved = Purpose.NONE, {}
        pod.team, pod.protected = team, pod.is_protected_under(new.policy_index)
        if runs and renamed and new.can_charge(*place):
            pod.amounts = with_total(by_model(new.charge(*place)))
        elif pod.state == State.HELD:
            on_offer = [node for node in examples if covers(pod.amounts, old.charge(pod.requests, node))]
            pod.amounts = widest([pod.amounts, *(new.charge(pod.requests, node) for node in on_offer)])


def _usage(policy_index: PolicyIndex, pods: Sequence[Workload]) -> Usage:
    usage = Usage()
    for pod in pods:
        chain, amounts = policy_index.chain(pod.team), {} if pod.state == State.WAITING else pod.amounts
        count(usage.used, chain, amounts)
        count(usage.protected, chain, amounts if pod.protected else {})
        usage.reserve(chain, pod.reserved, protected=pod.protected)
    return usage


def _widen_options(pods: Sequence[Workload], old: Snapshot, new: Snapshot, moved: Collection[str]) -> None:
    everyone = _access_to_nodes(old.policy_index) != _access_to_nodes(new.policy_index)
    if not (waiting := [pod for pod in pods if _is_in_queue(pod) and (everyone or pod.uid in moved)]):
        return
    capacity = {node: by_model(new.capacity(node)) for node in new.nodes}
    free = {node: dict(amounts) for node, amounts in capacity.items()}
    for pod in pods:
        for model, amount in by_model(pod.amounts).items() if pod.state == State.RUNNING and pod.node in free else ():
            free[pod.node][model] = max(0, free[pod.node].get(model, 0) - amount)
    openings = Openings(new, capacity, free)
    for pod in waiting:
        more = openings.options(pod.namespace, pod.requests, pod.node_terms, by_evicting=pod.refused_by_preempt)
        pod.options = distinct(pod.options + more)


def _access_to_nodes(policy_index: PolicyIndex) -> object:
    policy, parents = policy_index.policy, {team.name: team.parent for team in policy_index.policy.teams if team.parent}
    return policy_index.naming, policy.settings, policy.pools, policy.guard, policy.load, parents


def _due(snapshot: Snapshot, usage: Usage, pods: Sequence[Workload], now: datetime) -> set[str]:
    """The UIDs of the pods whose turn it is once the queue has been served."""
    due = {pod.uid for pod in pods if pod.reserved_for in DUE}
    starts_with: dict[str, list[str]] = {}
    queues = []
    for pod, options, together in _waiters(snapshot, pods):
        facts = (pod.priority, pod.demoted, pod.protected, pod.queued_at, pod.id, pod.uid)
        queues.append(Queue.of(Waiter(pod.team, options, *facts, pod.reserved_for, pod.reserved)))
        starts_with[pod.uid] = [member.uid for member in together]
    for waiter, purpose, _ in queueing.serve(snapshot.policy_index, usage, queues, now - settings.STARVATION_TIME):
        if purpose == Purpose.TURN:
            due.update(starts_with[waiter.uid])
    return due


def _waiters(snapshot: Snapshot, pods: Sequence[Workload]) -> Iterator[tuple[Workload, list[Amounts], list[Workload]]]:
    """Each pod that stands in the queue, with what it could use and the pods that start when it does."""
    choices: dict[str, list[Amounts]] = {}

    def choices_of(pod: Workload) -> list[Amounts]:
        if (shape := repr((pod.namespace, pod.requests, pod.node_terms))) not in choices:
            choices[shape] = gate.judge(snapshot, Usage(), pod.namespace, pod.requests, pod.node_terms, {}).options
        return choices[shape]

    unserved = (Purpose.NONE, Purpose.KEPT, Purpose.PREEMPTION)
    for pod in pods:
        if _is_in_queue(pod) and pod.reserved_for in unserved:
            if not pod.awaits_gang:
                yield pod, pod.options, [pod]
            elif snapshot.policy_index.observes(pod.team):
                yield pod, choices_of(pod), [pod]
    members = sorted((pod for pod in pods if pod.gang and not pod.deadline), key=lambda pod: (pod.created_at, pod.id))
    for gang in gangs.grouped(members).values():
        first = next((member for member in gang if member.awaits_gang and _is_in_queue(member)), None)
        needed = gangs.starters(gang) if first and not snapshot.policy_index.observes(first.team) else []
        if first and needed and not isinstance(needed, Refusal):
            yield first, gang_rules.options([choices_of(member) for member in needed]), needed


def _is_in_queue(pod: Workload) -> bool:
    return pod.state == State.WAITING and (pod.refused_by_filter or pod.refused_by_preempt)
