"""The routes of every subject, in the order of the API's manual."""

from django.urls import re_path

from portal import api_manual
from portal.api import errors
from quotas.accounts import api as people
from quotas.accounts import token_api
from quotas.audit import api as audit
from quotas.billing import api as billing
from quotas.grants import api as requests
from quotas.idle import api as idle
from quotas.importers import api as imports
from quotas.lending import api as lending
from quotas.load import api as load
from quotas.nodes import api as nodes
from quotas.notifications import api as notifications
from quotas.overview import api as overview
from quotas.policy.editing import api as policy
from quotas.policy.editing import division_api, object_api
from quotas.teams import api as teams
from quotas.workloads import api as workloads
from quotas.workloads import fit_api

urlpatterns = [
    *people.urlpatterns,
    *overview.urlpatterns,
    *teams.urlpatterns,
    *division_api.urlpatterns,
    *workloads.urlpatterns,
    *fit_api.urlpatterns,
    *nodes.urlpatterns,
    *lending.urlpatterns,
    *requests.urlpatterns,
    *policy.urlpatterns,
    *object_api.urlpatterns,
    *load.urlpatterns,
    *imports.urlpatterns,
    *billing.urlpatterns,
    *idle.urlpatterns,
    *notifications.urlpatterns,
    *audit.urlpatterns,
    *token_api.urlpatterns,
    *api_manual.urlpatterns,
    re_path("", errors.unknown_route),
]
