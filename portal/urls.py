from django.urls import include, path

from scheduler_api import health

urlpatterns = [
    path("api/v1/", include("quotas.api.urls")),
    path("healthz", health.healthz),
    path("readyz", health.ready_to_serve),
]
