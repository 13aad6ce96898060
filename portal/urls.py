from django.urls import include, path

from scheduler_api import health

handler400 = "portal.pages.common.bad_request"
handler404 = "portal.pages.common.error_page"

urlpatterns = [
    path("api/v1/", include("portal.api_urls")),
    path("healthz", health.healthz),
    path("readyz", health.ready_to_serve),
    path("", include("quotas.accounts.urls")),
    path("", include("portal.page_urls")),
]
