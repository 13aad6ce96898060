from django.contrib.auth.models import AbstractUser
from django.db import models


class PortalRole(models.TextChoices):
    NONE = "", "None"
    AUDITOR = "auditor"
    ADMIN = "admin"


class User(AbstractUser):
    """The username is the login that memberships name. It is kept in lower case."""

    role = models.TextField(choices=PortalRole, blank=True)  # given here, not by the identity provider
    provider_groups = models.JSONField(default=list, blank=True)
    provider_seen_at = models.DateTimeField(null=True, blank=True)  # the last sign-in through the provider


class Token(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")  # for a team's token, who made it
    team = models.TextField(blank=True)
    name = models.TextField()
    digest = models.TextField(unique=True)
    hint = models.TextField()  # its last characters
    read_only = models.BooleanField(default=False)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)
