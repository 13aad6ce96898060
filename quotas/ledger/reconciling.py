"""After the policy, a node or a namespace changed: bring charges, holds, capacity and the line up to date."""

from collections.abc import Collection

from django.db.models import Q

from quotas.ledger import cards, claims, missing, owners, queueing, sync
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.transactions import Book
from quotas.planner.amounts import by_model, covers, widest
from quotas.planner.differences import changed_namespaces
from quotas.planner.policy_index import UNASSIGNED
from quotas.planner.snapshot import Layout
from quotas.policy.spec import Policy


def relayout(book: Book, stamp: str, policy: Policy | None = None) -> None:
    """Given the `policy` that was just stored, it need not be read back."""
    old = book.layout
    book.restamp(stamp, policy)
    new = book.layout
    policy_changed = old.rulebook is not new.rulebook and old.rulebook.policy != new.rulebook.policy
    nodes = _changed_nodes(old, new)
    relabelled = _relabelled_namespaces(old, new)
    moved = _moved_namespaces(old, new, None if policy_changed else relabelled)

    bound = Q(node__in=nodes) | Q(namespace__in=relabelled)
    affected = Q(namespace__in=moved) | Q(bound | ~Q(missing={}) if policy_changed else bound, state=State.RUNNING)
    workloads = book.load(Workload.objects.live().filter(affected))
    for workload in workloads:
        _reassign(book, workload, old)
    cards.seat_late(book, workloads)
    _follow_relabels(book, old, nodes)
    _record_capacity(book, nodes)
    claims.follow_layout(book, old)
    if old.rulebook.policy.settings != new.rulebook.policy.settings:
        _follow_protection(book)
    gangs = Workload.objects.filter(awaits_gang=True).values_list("namespace", "gang").distinct()
    book.unsettled_gangs.update(gangs if policy_changed or nodes else gangs.filter(namespace__in=moved))
    if policy_changed and _parents(old) != _parents(new):
        book.recount()

    waiting = Workload.objects.in_line()
    if policy_changed and _beyond_teams(old) != _beyond_teams(new):
        queueing.widen_options(book, waiting, new.nodes)
        book.to_serve |= {UNASSIGNED, *new.rulebook.teams}
    else:
        queueing.widen_options(book, waiting, nodes & new.nodes.keys())
        queueing.widen_options(book, waiting.filter(namespace__in=moved), new.nodes)
        teams = new.rulebook.teams if policy_changed else {}
        book.to_serve.update(name for name, team in teams.items() if team != old.rulebook.teams.get(name))
    sync.request_sync()


def _changed_nodes(old: Layout, new: Layout) -> set[str]:
    names = {*old.nodes, *new.nodes, *old.missing_from_nodes, *new.missing_from_nodes}
    if old.rulebook.naming != new.rulebook.naming:
        return names
    if old.nodes is new.nodes:
        return set()
    return {name for name in names if _node_facts(old, name) != _node_facts(new, name)}


def _node_facts(layout: Layout, name: str) -> object:
    return layout.nodes.get(name), layout.missing_from_nodes.get(name), layout.pools_of(name)


def _relabelled_namespaces(old: Layout, new: Layout) -> set[str]:
    """Those in which a label that some team selects by has come, gone or changed."""
    keys = new.rulebook.team_label_keys
    if not keys or old.namespaces is new.namespaces:
        return set()

    def facts(layout: Layout, name: str) -> object:
        labels = layout.namespaces.get(name)
        selected = None if labels is None else {key: value for key, value in labels.items() if key in keys}
        return selected, layout.missing_from_namespaces.get(name)

    return {name for name in changed_namespaces(old, new) if facts(old, name) != facts(new, name)}


def _beyond_teams(layout: Layout) -> object:
    """What may open other nodes to a waiting pod. A team's own limits do not."""
    policy = layout.rulebook.policy
    return layout.rulebook.naming, policy.settings, policy.pools, policy.guard, policy.load, _parents(layout)


def _parents(layout: Layout) -> dict[str, str]:
    return {team.name: team.parent for team in layout.rulebook.policy.teams if team.parent}


def _moved_namespaces(old: Layout, new: Layout, among: Collection[str] | None) -> set[str]:
    pods = Workload.objects.live() if among is None else Workload.objects.live().filter(namespace__in=among)
    in_use = pods.values_list("namespace", flat=True).distinct()
    return {
        namespace for namespace in in_use if old.ownership(namespace) != (now := new.ownership(namespace)) or not now
    }


def _reassign(book: Book, workload: Workload, old: Layout) -> None:
    layout = book.layout
    if workload.state == State.RUNNING:
        pools = old.pools_of(workload.node, workload.missing_from_node)
        missing.keep_for(workload, old, layout)
        team = layout.team_after(workload.team, workload.namespace, workload.missing_from_namespace)
        repooled = pools != layout.pools_of(workload.node, workload.missing_from_node)
        book.recharge(workload, team, repooled=repooled)
    elif (team := layout.team_after(workload.team, workload.namespace)) != workload.team:
        workload.team = team
        book.release(workload)
        book.to_serve.add(team)
    book.put(workload)


def _follow_protection(book: Book) -> None:
    facts = ("priority_class", "owner_kind", "kinds_above", "owners_unread", "protected")
    live = Workload.objects.live()
    for alike in live.values(*facts).distinct():
        if (example := Workload(**alike)).is_protected_under(book.layout.rulebook) != example.protected:
            for workload in book.load(live.filter(**alike)):
                owners.follow_protection(book, workload)
                book.put(workload)


def _follow_relabels(book: Book, old: Layout, nodes: Collection[str]) -> None:
    """A held pod may be about to bind to one of these nodes, so its hold must cover what they are called now."""
    new = book.layout
    known = (name for name in nodes if name in new.nodes and old.last_known(name))
    examples = {(old.class_of.get(name, name), new.class_of[name]): name for name in known}.values()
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
