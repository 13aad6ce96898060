"""What a team has and uses. Its place in the policy is edited in `objects`."""

from django.http import QueryDict
from django.urls import path

from portal.api.operations import operation, route
from portal.api.shapes import Gpus, Shape, Totals, described, each, page_of, read_from
from quotas.access.rules import Viewer
from quotas.common.paging import paginate
from quotas.grants.api import Grant
from quotas.policy.editing import managed
from quotas.policy.editing.object_api import StoredObject, section_routes
from quotas.policy.patches import Key, version_of
from quotas.policy.spec import Team
from quotas.teams import queries as teams
from quotas.teams.filters import TeamFilters


class QuotaUsage(Shape):
    """In GPUs, descendants included."""

    model: str
    limit: Gpus | None = described("With active grants. Null when there is none.")
    guaranteed: Gpus
    used: Gpus = described("Held plus running.")
    running: Gpus
    held: Gpus = described("By pods that are admitted and not bound yet.")
    reserved: Gpus = described("Reserved for waiting pods.")
    borrowed: Gpus = described("Used above the guarantee.")


class Usage(Shape):
    team: str
    quotas: list[QuotaUsage]
    used: dict[str, Gpus] = described("By model, with or without a quota row, and under `any` for all together.")


class TeamUsage(Usage):
    totals: Totals = described("Descendants included.")
    waiting_pods: int
    observed: bool = described("The quota is recorded and not enforced.")
    ancestors: list[Usage] = described("Those whose limits bind this team too, nearest first.")


class TeamSummary(StoredObject):
    spec: Team
    depth: int = described("Beneath the highest team that you see.")
    usage: Usage = read_from("use")
    totals: Totals = described("Descendants included.")
    waiting_pods: int
    observed: bool


class PoolAccess(Shape):
    name: str
    exclusive: bool = described("The pool is open only to certain teams.")
    yaml: str = described("What a pod needs in order to run there.")


class Namespace(Shape):
    name: str


@operation(page_of(TeamSummary), filters=TeamFilters)
def list_teams(viewer: Viewer, query: QueryDict) -> object:
    """List teams with their use.

    In the order of the tree, unless sorted.
    """
    managers = managed.read_managers(section="teams")

    def summary(row: teams.TeamRow) -> object:
        sources = managers.get(Key("teams", row.team.name), {})
        return _flat(row) | {"spec": row.team, "version": version_of(row.team), "managed": sources}

    return each(teams.list_teams(viewer, query), summary)


@operation(TeamUsage)
def get_team_usage(viewer: Viewer, name: str) -> object:
    """A team's use against its quota."""
    detail = teams.team_detail(viewer, name)
    return _flat(detail.row) | vars(detail.row.use) | {"ancestors": detail.ancestors}


@operation(page_of(PoolAccess))
def list_team_pools(viewer: Viewer, query: QueryDict, name: str) -> object:
    """List the pools that a team may use."""
    return paginate(query, teams.team_detail(viewer, name).pools)


@operation(page_of(Grant))
def list_team_grants(viewer: Viewer, query: QueryDict, name: str) -> object:
    """List a team's grants that are active or yet to start."""
    return paginate(query, teams.team_detail(viewer, name).grants)


@operation(page_of(Namespace))
def list_team_namespaces(viewer: Viewer, query: QueryDict, name: str) -> object:
    """List the namespaces that a team owns now."""
    return paginate(query, [{"name": namespace} for namespace in teams.team_detail(viewer, name).namespaces])


def _flat(row: teams.TeamRow) -> dict[str, object]:
    return vars(row) | {"waiting_pods": row.totals.waiting_pods}


urlpatterns = [
    *section_routes("teams", listing=list_teams),
    path("teams/<str:name>/usage/", route(get=get_team_usage)),
    path("teams/<str:name>/pools/", route(get=list_team_pools)),
    path("teams/<str:name>/grants/", route(get=list_team_grants)),
    path("teams/<str:name>/namespaces/", route(get=list_team_namespaces)),
]
