from django.db import models


class Via(models.TextChoices):
    COMMAND = "command"
    API = "api"
    PAGE = "page"
    SIGN_IN = "sign-in"
    CLOCK = "clock"


class AuditEntry(models.Model):
    """Names are text, so that an entry outlives the people and objects in it."""

    at = models.DateTimeField(db_index=True)
    actor = models.TextField()
    door = models.TextField(choices=Via)
    action = models.TextField()
    section = models.TextField()
    name = models.TextField()
    team = models.TextField(blank=True, db_index=True)  # whose leads may read it
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)
    reason = models.TextField(blank=True, default="", db_default="")
    batch = models.TextField(blank=True, default="", db_default="")  # shared by the objects that were saved together
