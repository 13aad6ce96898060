from django.urls import path, re_path

from quotas.audit import pages as audit
from quotas.billing import pages as billing
from quotas.grants import pages as requests
from quotas.idle import pages as idle
from quotas.importers import pages as imports
from quotas.lending import pages as lending
from quotas.load import pages as load
from quotas.nodes import pages as nodes
from quotas.notifications import pages as notifications
from quotas.overview import pages as overview
from quotas.policy.editing import division_pages, document_pages
from quotas.policy.editing import pages as editing
from quotas.policy.spec import SINGLE_SECTIONS
from quotas.replay import pages as simulations
from quotas.teams import pages as teams
from quotas.workloads import fit_pages
from quotas.workloads import pages as workloads

_SECTION = "(?P<section>teams|models|pools|resources)"

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("history/", overview.history, name="history"),
    path("setup/", overview.setup, name="setup"),
    path("teams/", teams.tree, name="teams"),
    path("teams/<str:name>/", teams.detail, name="team"),
    *division_pages.urlpatterns,
    path("workloads/", workloads.groups, name="workloads"),
    path("workloads/pods/", workloads.pods, name="pods"),
    path("workloads/pods/<str:namespace>/<str:name>/", workloads.pod, name="pod"),
    path("fit/", fit_pages.fit, name="fit"),
    path("nodes/", nodes.nodes, name="nodes"),
    path("lending/", lending.index, name="lending"),
    path("requests/", requests.index, name="requests"),
    path("requests/new/", requests.ask, name="ask"),
    path("requests/<int:number>/", requests.detail, name="request"),
    path("requests/<int:number>/end/", requests.end_grant, name="grant-end"),
    path("policy/", editing.index, name="policy"),
    *(
        path(f"policy/{one}/", editing.edit, {"section": one, "name": ""}, name=f"edit-{one}")
        for one in SINGLE_SECTIONS
    ),
    re_path(rf"^policy/new/{_SECTION}/$", editing.create, name="create"),
    re_path(rf"^policy/edit/{_SECTION}/(?P<name>.+)/$", editing.edit, name="edit"),
    re_path(rf"^policy/delete/{_SECTION}/(?P<name>.+)/$", editing.delete, name="delete"),
    path("policy/document/", document_pages.apply, name="document"),
    path("policy/export/", document_pages.export, name="export"),
    *load.urlpatterns,
    *imports.urlpatterns,
    *billing.urlpatterns,
    *idle.urlpatterns,
    *notifications.urlpatterns,
    *simulations.urlpatterns,
    path("audit/", audit.log, name="audit"),
]
