from django.db import models

from quotas.audit.models import AuditEntry


class PolicyHistory(models.Model):
    """A change of a team's parent or, with no team, of the currency. It outlives the audit entry that it copies."""

    entry = models.OneToOneField(AuditEntry, models.SET_NULL, null=True, db_constraint=False, related_name="+")
    at = models.DateTimeField()
    team = models.TextField(blank=True)
    before = models.TextField(null=True)  # null: the team was created
    after = models.TextField(null=True)  # null: the team was deleted
