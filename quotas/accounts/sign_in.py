"""Proving who one is: with a password, or on the word of the identity provider."""

import math
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth import authenticate
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from quotas.access.models import PasswordAttempt, User
from quotas.audit import services as audit
from quotas.audit.models import Via
from quotas.common.errors import ConflictError

WINDOW = timedelta(minutes=15)
MAX_PER_PAIR = 5  # one login from one address: the lowest, so that a single guesser cannot lock its owner out
MAX_PER_LOGIN = 20
MAX_PER_ADDRESS = 50


class ThrottledError(ConflictError):
    def __init__(self, wait: timedelta) -> None:
        self.seconds = max(1, math.ceil(wait.total_seconds()))
        minutes = math.ceil(self.seconds / 60)
        super().__init__(f"Too many wrong passwords. Try again in {minutes} minute{'s' if minutes > 1 else ''}.")


@dataclass(frozen=True)
class Identity:
    """What the provider says of someone."""

    issuer: str
    subject: str
    login: str
    groups: Collection[str]


def normal_login(login: str) -> str:
    return unicodedata.normalize("NFKC", login).strip().lower()


def anyone_has_password() -> bool:
    return User.objects.filter(is_active=True).exclude(password__startswith="!").exclude(password="").exists()


def check_password(login: str, password: str, address: str) -> User | None:
    """Must not be called in a transaction: other processes have to see the attempt before it is checked."""
    if not settings.LOCAL_LOGIN:
        raise PermissionDenied("Signing in with a password is turned off.")
    attempt = PasswordAttempt(login_digest=_digest(login), address=address, at=timezone.now())
    _require_room(attempt)  # so that a refusal writes nothing
    PasswordAttempt.objects.filter(at__lte=attempt.at - WINDOW).delete()
    attempt.save()
    try:
        _require_room(attempt)  # again, now that guesses made side by side can see each other
    except ThrottledError:
        attempt.delete()
        raise
    user = authenticate(username=normal_login(login), password=password)
    if user:
        attempts_on(login).filter(address=address).delete()
    return user


def attempts_on(login: str) -> QuerySet[PasswordAttempt]:
    return PasswordAttempt.objects.filter(login_digest=_digest(login))


@transaction.atomic
def accept_identity(identity: Identity) -> User:
    """Finds the subject's account, or makes it, and replaces its groups. An account keeps its first login."""
    key = {"provider_issuer": identity.issuer, "provider_subject": identity.subject}
    user = User.objects.select_for_update().filter(**key).first()
    before = {"groups": user.provider_groups} if user else None
    user = user or _enrol(User(**key), identity.login)
    if not user.is_active:
        raise PermissionDenied("Your account is turned off. An administrator of the portal can turn it on.")
    user.provider_groups, user.provider_seen_at = sorted(set(identity.groups)), timezone.now()
    user.save(update_fields=["provider_groups", "provider_seen_at"])
    if (after := {"groups": user.provider_groups}) != before:
        actor, action = audit.Actor(user.username, Via.SIGN_IN), "update" if before else "create"
        audit.note(actor, action, "people", user.username, user.provider_seen_at, before, after)
    return user


def _enrol(user: User, login: str) -> User:
    user.username = normal_login(login)
    user.set_unusable_password()
    try:
        user.clean_fields()
    except ValidationError:
        raise PermissionDenied(f"{login[:80]!r} cannot be a login here.") from None
    if not unicodedata.is_normalized("NFKC", login) or login != login.strip():  # it would pass for another name
        raise PermissionDenied(f"{login[:80]!r} cannot be a login here.")
    try:
        user.save()
    except IntegrityError:
        raise PermissionDenied(
            f"The login {user.username} belongs to another account. Ask an administrator of the portal."
        ) from None
    return user


def _require_room(attempt: PasswordAttempt) -> None:
    login, address = Q(login_digest=attempt.login_digest), Q(address=attempt.address)
    others = PasswordAttempt.objects.filter(at__gt=attempt.at - WINDOW).exclude(id=attempt.pk or 0).order_by("-at")
    blocking: list[datetime] = []
    for scope, most in ((login & address, MAX_PER_PAIR), (login, MAX_PER_LOGIN), (address, MAX_PER_ADDRESS)):
        blocking += others.filter(scope).values_list("at", flat=True)[most - 1 : most]
    if blocking:
        raise ThrottledError(min(WINDOW, max(blocking) + WINDOW - attempt.at))


def _digest(login: str) -> str:
    return salted_hmac("gpuquota.attempt", normal_login(login), algorithm="sha256").hexdigest()
