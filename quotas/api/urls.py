from django.urls import URLPattern, path, re_path

from quotas.api import (
    audit,
    billing,
    division,
    errors,
    fit,
    idle,
    imports,
    lending,
    load,
    manual,
    nodes,
    notifications,
    objects,
    overview,
    people,
    policy,
    requests,
    teams,
    tokens,
    workloads,
)
from quotas.api.operations import Operation, route
from quotas.rules.policy import SINGLE_SECTIONS


def _section(section: str, name: str = "<str:name>", listing: Operation | None = None) -> list[URLPattern]:
    whole = route(get=listing or objects.list_objects(section), post=objects.create_object(section))
    one = route(
        get=objects.get_object(section), patch=objects.update_object(section), delete=objects.delete_object(section)
    )
    return [path(f"{section}/", whole), path(f"{section}/{name}/", one)]


urlpatterns = [
    path("me/", route(get=people.get_me)),
    path("overview/", route(get=overview.get_overview)),
    path("history/", route(get=overview.get_history)),
    path("checklist/", route(get=overview.get_checklist)),
    *_section("teams", listing=teams.list_teams),
    path("teams/<str:name>/usage/", route(get=teams.get_team_usage)),
    path("teams/<str:name>/pools/", route(get=teams.list_team_pools)),
    path("teams/<str:name>/grants/", route(get=teams.list_team_grants)),
    path("teams/<str:name>/namespaces/", route(get=teams.list_team_namespaces)),
    path("teams/<str:name>/division/", route(get=division.get_division, patch=division.update_division)),
    path("workloads/", route(get=workloads.list_workloads)),
    path("pods/", route(get=workloads.list_pods)),
    path("pods/<str:namespace>/<str:name>/", route(get=workloads.get_pod)),
    path("fit/", route(get=fit.fit_count, post=fit.fit_manifest)),
    path("nodes/", route(get=nodes.list_nodes)),
    path("pool-status/", route(get=nodes.list_pool_status)),  # not under pools/, where `status` may be a name
    path("reclaims/", route(get=lending.list_reclaims)),
    path("requests/", route(get=requests.list_requests, post=requests.create_request)),
    path("requests/<int:id>/", route(get=requests.get_request)),
    path("requests/<int:id>/approve/", route(post=requests.approve_request)),
    path("requests/<int:id>/decline/", route(post=requests.decline_request)),
    path("requests/<int:id>/withdraw/", route(post=requests.withdraw_request)),
    path("policy/", route(get=policy.export_policy)),
    path("policy/apply/", route(post=policy.apply_policy)),
    *(
        path(f"{name}/", route(get=objects.get_object(name), patch=objects.update_object(name)))
        for name in SINGLE_SECTIONS
    ),
    *load.urlpatterns,
    *imports.urlpatterns,
    *billing.urlpatterns,
    *idle.urlpatterns,
    *notifications.urlpatterns,
    *_section("models"),
    *_section("resources", "<path:name>"),
    *_section("pools"),
    path("audit/", route(get=audit.list_audit_entries)),
    path("tokens/", route(get=tokens.list_tokens, post=tokens.create_token)),
    path("tokens/<int:id>/revoke/", route(post=tokens.revoke_token)),
    path("people/", route(get=people.list_people, post=people.create_person)),
    path("people/<str:login>/", route(get=people.get_person, patch=people.update_person)),
    path("schema/", route(get=manual.get_schema, public=True), name="api-schema"),
    path("docs/", manual.docs, name="api-docs"),
    re_path("", errors.unknown_route),
]
