"""After the policy, a node or a namespace changed: bring charges, holds, capacity and the line up to date."""

from collections.abc import Collection

from django.db.models import Q

from quotas.models import Capacity, Workload
from quotas.models.ledger import State
from quotas.rules.amounts import by_model, covers, widest
from quotas.rules.layout import Layout
from quotas.rules.policy import Policy
from quotas.rules.rulebook import UNASSIGNED
from quotas.services import cards, claims, line, sync
from quotas.services.book import Book


def relayout(book: Book, stamp: str, policy: Policy | None = None) -> None:
    """Given the `policy` that was just stored, it need not be read back."""
    old = book.layout
    book.restamp(stamp, policy)
    new = book.layout
    policy_changed = old.rulebook.policy != new.rulebook.policy
    nodes = _changed_nodes(old, new)
    moved = _moved_namespaces(old, new) if policy_changed or old.namespaces != new.namespaces else set()

    affected = Q(namespace__in=moved) | Q(state=State.RUNNING, node__in=nodes & new.nodes.keys())
    workloads = book.load(Workload.objects.live().filter(affected))
    for workload in workloads:
        _reassign(book, workload, old)
    cards.seat_late(book, workloads)
    _follow_relabels(book, old, nodes)
    _record_capacity(book, nodes)
    claims.follow_layout(book, old)
    if old.rulebook.policy.settings != new.rulebook.policy.settings:
        _follow_protection(book)
    book.unsettled_gangs.update(Workload.objects.unbound().filter(awaits_gang=True).values_list("namespace", "gang"))
    if _parents(old) != _parents(new):
        book.recount()

    waiting = Workload.objects.in_line()
    if _beyond_teams(old) != _beyond_teams(new):
        line.widen_options(book, waiting, new.nodes)
        book.to_serve |= {UNASSIGNED, *new.rulebook.teams}
    else:
        line.widen_options(book, waiting, nodes & new.nodes.keys())
        line.widen_options(book, waiting.filter(namespace__in=moved), new.nodes)
        book.to_serve.update(name for name, team in new.rulebook.teams.items() if team != old.rulebook.teams.get(name))
    sync.request_sync()


def _changed_nodes(old: Layout, new: Layout) -> set[str]:
    names = old.nodes.keys() | new.nodes.keys()
    if old.rulebook.naming != new.rulebook.naming:
        return names
    if old.nodes is new.nodes:
        return set()
    return {n for n in names if old.nodes.get(n) != new.nodes.get(n) or old.pools_of(n) != new.pools_of(n)}


def _beyond_teams(layout: Layout) -> object:
    """What may open other nodes to a waiting pod. A team's own limits do not."""
    policy = layout.rulebook.policy
    return layout.rulebook.naming, policy.settings, policy.pools, policy.guard, policy.load, _parents(layout)


def _parents(layout: Layout) -> dict[str, str]:
    return {team.name: team.parent for team in layout.rulebook.policy.teams if team.parent}


def _moved_namespaces(old: Layout, new: Layout) -> set[str]:
    in_use = Workload.objects.live().values_list("namespace", flat=True).distinct()
    return {namespace for namespace in in_use if old.ownership(namespace) != new.ownership(namespace)}


def _reassign(book: Book, workload: Workload, old: Layout) -> None:
    team = book.layout.team_of(workload.namespace)
    if workload.state == State.RUNNING:
        known = workload.node in book.layout.nodes  # a pod on a vanished node keeps its model
        amounts = book.layout.charge(workload.requests, workload.node) if known else workload.amounts
        repooled = known and old.pools_of(workload.node) != book.layout.pools_of(workload.node)
        book.recharge(workload, team, amounts, repooled=repooled)
    elif team != workload.team:
        workload.team = team
        book.release(workload)
        book.to_serve.add(team)
    book.put(workload)


def _follow_protection(book: Book) -> None:
    live = Workload.objects.live()
    for priority_class, kind, was in live.values_list("priority_class", "owner_kind", "protected").distinct():
        if book.layout.rulebook.protects(priority_class, kind) != was:
            for workload in book.load(live.filter(priority_class=priority_class, owner_kind=kind, protected=was)):
                workload.protected = not was
                book.put(workload)


def _follow_relabels(book: Book, old: Layout, nodes: Collection[str]) -> None:
    """A held pod may be about to bind to one of these nodes, so its hold must cover what they are called now."""
    new = book.layout
    examples = {(old.class_of[n], new.class_of[n]): n for n in nodes if n in old.nodes and n in new.nodes}.values()
    if not examples:
        return
    for workload in book.load(Workload.objects.filter(state=State.HELD)):
        on_offer = [node for node in examples if covers(workload.amounts, old.charge(workload.requests, node))]
        workload.amounts = widest([workload.amounts, *(new.charge(workload.requests, node) for node in on_offer)])
        book.put(workload)


def _record_capacity(book: Book, nodes: Collection[str]) -> None:
    present = {(n, model, amount) for n in nodes for model, amount in by_model(book.layout.capacity(n)).items()}
    rows = Capacity.objects.filter(node__in=nodes, until=None).values_list("node", "model", "amount", "id")
    recorded = {(node, model, amount): row for node, model, amount, row in rows}
    Capacity.objects.filter(id__in=[recorded[key] for key in recorded.keys() - present]).update(until=book.now)
    Capacity.objects.bulk_create(
        [
            Capacity(node=n, model=model, amount=amount, since=book.now)
            for n, model, amount in present - recorded.keys()
        ],
        batch_size=500,
    )
