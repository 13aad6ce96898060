"""Asking for more GPUs for a while, and getting them."""

from datetime import datetime
from typing import Self

from django.db import models

PHASES = ("pending", "scheduled", "active", "ended", "declined", "withdrawn", "expired")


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


class RequestQuerySet(models.QuerySet["QuotaRequest"]):
    def open_at(self, now: datetime) -> Self:
        return self.in_phase("pending", now)

    def in_phase(self, phase: str, now: datetime) -> Self:
        conditions = {
            "pending": models.Q(status=Status.PENDING, until__gt=now),
            "expired": models.Q(status=Status.PENDING, until__lte=now),
            "scheduled": models.Q(grant__since__gt=now),
            "active": models.Q(grant__since__lte=now, grant__until__gt=now),
            "ended": models.Q(grant__until__lte=now),
        }
        return self.filter(conditions.get(phase, models.Q(status=phase)))


class QuotaRequest(Period):
    reason = models.TextField()
    requester = models.TextField()  # a login; for a team's token its maker, who therefore may not approve it
    token = models.TextField(blank=True, default="", db_default="")  # names the team's token that asked, if one did
    created_at = models.DateTimeField()
    status = models.TextField(choices=Status, default=Status.PENDING)
    decider = models.TextField(blank=True)
    decided_at = models.DateTimeField(null=True)
    note = models.TextField(blank=True)

    objects = RequestQuerySet.as_manager()

    @property
    def asker(self) -> str:
        return self.token or self.requester

    def phase_at(self, now: datetime) -> str:
        """One of PHASES."""
        if self.status == Status.APPROVED:
            return "ended" if self.grant.until <= now else "active" if self.grant.since <= now else "scheduled"
        return "expired" if self.status == Status.PENDING and self.until <= now else self.status


class Grant(Period):
    """What was approved, which may differ from what was asked."""

    request = models.OneToOneField(QuotaRequest, models.CASCADE, related_name="grant")
    active = models.BooleanField(default=False, db_index=True)  # counted in the limits now
    within_parent = models.BooleanField(null=True)  # a lead approved it; null if its release did not record that
