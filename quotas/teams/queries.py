"""The tree of teams, and one team in full."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count
from django.http import QueryDict

from quotas.access.rules import Viewer
from quotas.access.services import visible, visible_team
from quotas.common import yaml_text
from quotas.common.paging import Page, paginate
from quotas.grants.models import Grant
from quotas.kube.formats.published import pod_spec_for
from quotas.ledger import state
from quotas.ledger.models.workloads import State, Workload
from quotas.ledger.usage import TeamUse, use_of
from quotas.planner.policy_index import UNASSIGNED, Rulebook
from quotas.policy import spec as policy
from quotas.policy.models import Team
from quotas.teams.filters import TeamFilters


@dataclass(frozen=True)
class TeamRow:
    team: policy.Team
    depth: int  # beneath the highest team that the viewer sees
    use: TeamUse
    waiting: int  # pods, descendants included
    observed: bool


@dataclass(frozen=True)
class PoolAccess:
    name: str
    exclusive: bool
    yaml: str  # what a pod's spec needs


@dataclass(frozen=True)
class TeamDetail:
    row: TeamRow
    ancestors: list[TeamUse]  # totals only, since their limits bind this team too
    children: list[str]
    namespaces: list[str]  # those that it owns now
    grants: list[Grant]  # active or yet to start
    pools: list[PoolAccess]
    cost_center: str  # its own, or inherited


def list_teams(viewer: Viewer, query: QueryDict) -> Page[TeamRow]:
    """In the tree's order, unless sorted."""
    rulebook = state.current_layout().rulebook
    rows, chosen = TeamFilters.apply(viewer, query, visible(viewer, Team.objects.all(), "name"))
    matching = set(rows.values_list("name", flat=True))
    names = [name for name in tree_order(rulebook) if name in matching]
    waiting = _waiting(rulebook)
    if sort := chosen["sort"]:
        totals = state.read_usage(names).used if "used" in sort else Counter()
        keys = {
            "name": lambda name: name.lower(),
            "used": lambda name: totals[name, "any"],
            "waiting": waiting.__getitem__,
        }
        names.sort(key=keys[sort.lstrip("-")], reverse=sort.startswith("-"))
    return paginate(query, names, lambda page: _rows(viewer, rulebook, page, waiting))


def team_detail(viewer: Viewer, name: str) -> TeamDetail:
    ledger = state.read_ledger()
    layout = state.layout_at(ledger)
    rulebook = layout.rulebook
    visible_team(viewer, rulebook, name)
    above = [team for team in rulebook.chain(name)[1:] if rulebook.limits[team]]
    return TeamDetail(
        row=_rows(viewer, rulebook, [name], _waiting(rulebook))[0],
        ancestors=list(use_of(rulebook, above).values()),
        children=list(rulebook.children.get(name, ())),
        namespaces=sorted(namespace for namespace in layout.namespaces if layout.team_of(namespace) == name),
        grants=list(Grant.objects.filter(team=name, until__gt=ledger.now).order_by("since", "id")),
        pools=[
            PoolAccess(pool.name, pool.teams is not None, yaml_text.write({"spec": pod_spec_for(pool)}))
            for pool in rulebook.policy.pools
            if rulebook.may_use(name, pool)
        ],
        cost_center=rulebook.cost_center_of(name),
    )


def tree_order(rulebook: Rulebook) -> list[str]:
    return [name for root in rulebook.children.get(UNASSIGNED, ()) for name in rulebook.subtree(root)]


def _waiting(rulebook: Rulebook) -> Counter[str]:
    waiting: Counter[str] = Counter()
    for team, pods in Workload.objects.filter(state=State.WAITING).values_list("team").annotate(Count("id")):
        waiting.update(dict.fromkeys(rulebook.chain(team), pods))
    return waiting


def _rows(viewer: Viewer, rulebook: Rulebook, names: list[str], waiting: Counter[str]) -> list[TeamRow]:
    uses = use_of(rulebook, names)
    return [
        TeamRow(
            rulebook.teams[name],
            sum(map(viewer.sees, rulebook.chain(name)[1:])),
            uses[name],
            waiting[name],
            rulebook.observes(name),
        )
        for name in names
    ]
