"""Asking for more GPUs for a while, and getting them."""

from django.db import models


class Period(models.Model):
    team = models.TextField(db_index=True)
    model = models.TextField()
    amount = models.BigIntegerField()
    since = models.DateTimeField()
    until = models.DateTimeField()

    class Meta:
        abstract = True


class Status(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"


class QuotaRequest(Period):
    reason = models.TextField()
    requester = models.TextField()
    created_at = models.DateTimeField()
    status = models.TextField(choices=Status, default=Status.PENDING)
    decider = models.TextField(blank=True)
    decided_at = models.DateTimeField(null=True)
    note = models.TextField(blank=True)


class Grant(Period):
    """What was approved, which may differ from what was asked."""

    request = models.OneToOneField(QuotaRequest, models.CASCADE, related_name="grant")
    active = models.BooleanField(default=False, db_index=True)  # counted in the limits now
