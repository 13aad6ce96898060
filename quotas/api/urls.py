"""The routes of every subject, in the order of the API's manual."""

from django.urls import re_path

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

urlpatterns = [
    *people.urlpatterns,
    *overview.urlpatterns,
    *teams.urlpatterns,
    *division.urlpatterns,
    *workloads.urlpatterns,
    *fit.urlpatterns,
    *nodes.urlpatterns,
    *lending.urlpatterns,
    *requests.urlpatterns,
    *policy.urlpatterns,
    *objects.urlpatterns,
    *load.urlpatterns,
    *imports.urlpatterns,
    *billing.urlpatterns,
    *idle.urlpatterns,
    *notifications.urlpatterns,
    *audit.urlpatterns,
    *tokens.urlpatterns,
    *manual.urlpatterns,
    re_path("", errors.unknown_route),
]
