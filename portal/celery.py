from celery import Celery

WITH_TASKS = ("kube", "load", "idle", "billing", "notifications", "replay", "pruning")

app = Celery("gpuquota", include=[f"quotas.{package}.tasks" for package in WITH_TASKS])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # services queue tasks by name, from any thread
