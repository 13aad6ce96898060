from django.contrib.auth.models import AbstractUser
from django.core.validators import RegexValidator
from django.db import models

from quotas.access.rules import LOGIN_PATTERN, MAX_LOGIN


class PortalRole(models.TextChoices):
    NONE = "", "None"
    AUDITOR = "auditor"
    ADMIN = "admin"


class User(AbstractUser):
    """The username is the login that memberships name. It is kept in lower case."""

    username = models.CharField(
        "login",
        max_length=MAX_LOGIN,
        unique=True,
        validators=[
            RegexValidator(LOGIN_PATTERN, "A login starts with a letter or digit, and may also hold . @ + - _ '")
        ],
    )
    role = models.TextField(choices=PortalRole, blank=True)  # given here, not by the identity provider
    provider_groups = models.JSONField(default=list, blank=True)
    provider_seen_at = models.DateTimeField(null=True, blank=True)  # the last sign-in through the provider
    provider_issuer = models.TextField(blank=True)
    provider_subject = models.TextField(blank=True)  # with the issuer, who this is; a login is only a name
    muted_kinds = models.JSONField(default=list, db_default=models.Value([], models.JSONField()), blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["provider_issuer", "provider_subject"],
                condition=~models.Q(provider_subject=""),
                name="one_account_per_subject",
            )
        ]


class PasswordAttempt(models.Model):
    """A try that failed, or is being checked."""

    login_digest = models.TextField(db_index=True)  # not the text, which is now and then a password
    address = models.TextField(db_index=True)
    at = models.DateTimeField(db_index=True)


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
    # The id of the token that made it, if one did. Null until `token_makers` has looked it up, which may find several.
    made_with = models.JSONField(null=True)
