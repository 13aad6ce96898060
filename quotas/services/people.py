"""Accounts. Roles in teams are part of the policy."""

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404
from django.utils import timezone

from quotas.models import User
from quotas.models.people import PortalRole
from quotas.rules.access import Viewer
from quotas.services import access, audit
from quotas.services.errors import ConflictError


def accounts(viewer: Viewer) -> QuerySet[User]:
    access.require_overview(viewer)
    return User.objects.order_by("username")


def find_account(viewer: Viewer, login: str) -> User:
    user = accounts(viewer).filter(username=login.lower()).first()
    if user is None:
        raise Http404("There is no such account.")
    return user


@transaction.atomic
def save_admin(login: str, actor: audit.Actor, password: str | None = None) -> User:
    """Create the administrator if need be. Without a password, a new one can use tokens only."""
    user = User.objects.filter(username=login.lower()).first() or User(username=login.lower(), role=PortalRole.ADMIN)
    if user.role != PortalRole.ADMIN:
        raise ValidationError(f"{login} exists and is not an administrator")
    return _save(user, actor, active=True, password=password)


@transaction.atomic
def create_account(viewer: Viewer, login: str, *, role: str = "", password: str | None = None) -> User:
    access.require_admin(viewer)
    if User.objects.filter(username=login.lower()).exists():
        raise ConflictError("There is an account with this login already.")
    return _save(User(username=login.lower()), audit.actor_of(viewer), role=role, password=password)


@transaction.atomic
def update_account(
    viewer: Viewer, login: str, *, role: str | None = None, active: bool | None = None, password: str | None = None
) -> User:
    """Sets what is given. Turning an account off revokes its tokens for good."""
    user = find_account(viewer, login)
    access.require_admin(viewer)
    if user.username == viewer.login and (active is False or role not in (None, user.role)):
        raise ConflictError("Ask another administrator to change your own role or turn your account off.")
    return _save(user, audit.actor_of(viewer), role=role, active=active, password=password)


def _save(
    user: User, actor: audit.Actor, *, role: str | None = None, active: bool | None = None, password: str | None = None
) -> User:
    before = _described(user) if user.pk else None
    user.role = user.role if role is None else role
    user.is_active = user.is_active if active is None else active
    if password is not None:
        _set_password(user, password)
    elif not user.pk:
        user.set_unusable_password()
    user.full_clean()
    user.save()
    now = timezone.now()
    if not user.is_active:
        user.tokens.filter(revoked_at=None).update(revoked_at=now)
    after = _described(user) | ({} if password is None else {"password": "set"})
    if after != before:
        audit.note(actor, "update" if before else "create", "people", user.username, now, before, after)
    return user


def _set_password(user: User, password: str) -> None:
    if user.provider_seen_at:
        raise ValidationError({"password": "This account signs in through the identity provider."})
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise ValidationError({"password": error.messages}) from None
    user.set_password(password)


def _described(user: User) -> dict[str, object]:
    return {"role": user.role or "none", "active": user.is_active}
