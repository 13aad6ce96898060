import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

app = Celery("gpuquota", include=["quotas.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # services queue tasks by name, from any thread
