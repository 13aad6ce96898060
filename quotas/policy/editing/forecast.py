"""The effects of another policy, from reads alone: the dry run of someone who may not take the ledger's lock.

It does to copies of the rows what `reconcile` does to the rows, and asks the planner. Pods that start or end between
the reads can make it differ from the real change.
"""

from collections.abc import Sequence
from datetime import datetime

from django.utils import timezone

from quotas.budgets import rules as budgets
from quotas.budgets.services import standings
from quotas.ledger.models.inventory import Residents
from quotas.ledger.models.workloads import Ledger, State, Workload
from quotas.ledger.planning.mirror import taints_by_node, view_of
from quotas.ledger.planning.picture import Picture, Row
from quotas.planner.amounts import by_model, covers, widest, with_total
from quotas.planner.decisions import Evict, Start
from quotas.planner.plan import plan
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.planner.turns import Purpose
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
    pods = list(Workload.objects.counted().order_by("demoted", "-priority", "queued_at", "id"))
    were_over = set(rules.excesses(old.policy_index, +_usage(old.policy_index, pods).used))
    _follow_snapshot(pods, old, new)
    usage = _usage(new.policy_index, pods)
    due = _starting(pods, new, ledger.now) if ledger.listed_resources else set()
    return Effects(
        [excess for excess in rules.excesses(new.policy_index, +usage.used) if excess not in were_over],
        [StartingPod(pod.team, pod.namespace, pod.name) for pod in pods if pod.uid in due],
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
            pod.reserved_for, pod.reserved, pod.planned_node = Purpose.NONE, {}, ""
        pod.team, pod.protected = team, pod.is_protected_under(new.policy_index)
        if pod.awaits_gang and new.policy_index.observes(team):
            pod.awaits_gang = pod.leads_gang = False
        if runs and renamed and new.can_charge(*place):
            pod.amounts = with_total(by_model(new.charge(*place)))
        elif pod.state == State.HELD:
            on_offer = [node for node in examples if covers(pod.amounts, old.charge(pod.requests, node))]
            pod.amounts = widest([pod.amounts, *(new.charge(pod.requests, node) for node in on_offer)])


def _usage(policy_index: PolicyIndex, pods: Sequence[Workload]) -> Usage:
    usage = Usage()
    for pod in pods:
        chain, amounts = policy_index.chain(pod.team), pod.amounts if pod.state in (State.HELD, State.RUNNING) else {}
        count(usage.used, chain, amounts)
        count(usage.protected, chain, amounts if pod.protected else {})
        usage.reserve(chain, pod.reserved, protected=pod.protected)
    return usage


def _starting(pods: Sequence[Workload], snapshot: Snapshot, now: datetime) -> set[str]:
    """The UIDs of the pods that would get their turn."""
    picture = Picture()
    picture.take_in(Row._make(map(pod.__getattribute__, Row._fields)) for pod in pods)
    for node, takes in Residents.objects.values_list("node", "takes"):
        picture.note_residents(node, takes)
    view = view_of(picture, snapshot, taints_by_node(), now)
    decisions = plan(view.cluster, view.now).decisions
    jobs = (it.job for it in decisions if isinstance(it, Start) or (isinstance(it, Evict) and it.by_scheduler))
    ready = {pod.uid for pod in pods if pod.ready_at}
    return {row.uid for job in jobs for rows in picture.members.get(job, ()) for row in rows} - ready
