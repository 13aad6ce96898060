from django.urls import path

from scheduler_api import extender, health, verbs

handler404 = verbs.not_found

urlpatterns = [
    path("scheduler/predicates", extender.filter_nodes),
    path("scheduler/filter", extender.filter_nodes),
    path("scheduler/preempt", extender.preempt),
    path("healthz", health.healthz),
    path("readyz", health.ready_to_decide),
]
