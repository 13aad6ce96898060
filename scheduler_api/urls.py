from django.urls import path

from quotas.kube.formats.volcano import JOB_ENQUEUEABLE, PREDICATE, PREDICATE_1_9
from scheduler_api import extender, health, metrics, verbs, volcano

handler404 = verbs.not_found

urlpatterns = [
    path("scheduler/predicates", extender.filter_nodes),
    path("scheduler/filter", extender.filter_nodes),
    path("scheduler/preempt", extender.preempt),
    path("scheduler/prioritize", extender.prioritize),
    path("scheduler/priorities", extender.prioritize),
    path("scheduler/screen", extender.screen),
    path("scheduler/screen-preempt", extender.screen_preempt),
    path(f"volcano/{PREDICATE}", volcano.predicate),
    path(f"volcano/{PREDICATE_1_9}", volcano.predicate_1_9),
    path(f"volcano/{JOB_ENQUEUEABLE}", volcano.job_enqueueable),
    path("metrics", metrics.metrics),
    path("healthz", health.healthz),
    path("readyz", health.ready_to_decide),
]
