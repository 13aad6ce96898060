"""Accounts. Roles in teams are part of the policy."""

from collections.abc import Collection
from dataclasses import dataclass

from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404
from django.utils import timezone

from quotas.access import services as access
from quotas.access.models import PortalRole, Token, User
from quotas.access.rules import Viewer
from quotas.accounts import revocation, sign_in
from quotas.accounts.sign_in import normal_login
from quotas.audit import services as audit
from quotas.common.errors import ConflictError
from quotas.notifications.rules import KINDS

MAX_EMAIL = 254


@dataclass(frozen=True)
class Standing:
    state: str  # active, lapsed or off
    role: str  # the portal role, given here or by a group
    from_group: bool


def standing_of(user: User) -> Standing:
    state = "off" if not user.is_active else "lapsed" if access.has_left(user) else "active"
    granting = {PortalRole.ADMIN: settings.OIDC_ADMIN_GROUPS, PortalRole.AUDITOR: settings.OIDC_AUDITOR_GROUPS}
    for role, groups in granting.items():
        if user.role == role or not set(groups).isdisjoint(user.provider_groups):
            return Standing(state, role.value, user.role != role)
    return Standing(state, "", False)


def address_of(user: User) -> str:
    """Where their mail goes, if anywhere."""
    return user.email or (user.username if _is_address(user.username) else "")


def accounts(viewer: Viewer) -> QuerySet[User]:
    access.require_overview(viewer)
    return User.objects.order_by("username")


def find_account(viewer: Viewer, login: str) -> User:
    user = _named(accounts(viewer), login)
    if user is None:
        raise Http404("There is no such account.")
    return user


def account_named(login: str) -> User | None:
    """For commands, which have no viewer."""
    return _named(User.objects.all(), login)


def tokens_in_force(user: User) -> list[Token]:
    return list(revocation.in_force([user.id], timezone.now()).values())


@transaction.atomic
def save_admin(login: str, actor: audit.Actor, password: str | None = None) -> User:
    """Create the administrator if need be. Without a password, a new one can use tokens only."""
    user = _named(User.objects.select_for_update(), login) or User(username=normal_login(login), role=PortalRole.ADMIN)
    if user.role != PortalRole.ADMIN:
        raise ValidationError(f"{login} exists and is not an administrator")
    if not user.is_active and password is None:  # or the old password would work again
        raise ValidationError(
            f"The account {login} is turned off. Turn it on in the pages, or with: gpuquota user create --admin {login}"
        )
    return _save(user, actor, active=True, password=password)


@transaction.atomic
def create_account(viewer: Viewer, login: str, *, role: str = "", password: str | None = None, email: str = "") -> User:
    access.require_admin(viewer)
    if _named(User.objects.all(), login):
        raise ConflictError("There is an account with this login already.")
    return _save(User(username=normal_login(login)), audit.actor_of(viewer), role=role, password=password, email=email)


@transaction.atomic
def update_account(
    viewer: Viewer,
    login: str,
    *,
    role: str | None = None,
    active: bool | None = None,
    password: str | None = None,
    email: str | None = None,
) -> User:
    """Sets what is given. Turning an account off ends its sessions and tokens for good."""
    user = find_account(viewer, login)
    access.require_admin(viewer)
    user.refresh_from_db(from_queryset=User.objects.select_for_update())  # a sign-in may be changing its groups
    if user.username == viewer.login and (active is False or role not in (None, user.role)):
        raise ConflictError("Ask another administrator to change your own role or turn your account off.")
    return _save(user, audit.actor_of(viewer), role=role, active=active, password=password, email=email)


def change_password(viewer: Viewer, current: str, password: str, address: str) -> User:
    """One's own. A wrong present password counts as a failed sign-in."""
    user = sign_in.check_password(viewer.login, current, address)
    if user is None:
        raise ValidationError({"current": "That is not your password."})
    with transaction.atomic():
        user.refresh_from_db(from_queryset=User.objects.select_for_update())
        return _save(user, audit.actor_of(viewer), password=password)


def choose_mail(viewer: Viewer, wanted: Collection[str]) -> None:
    """One's own. What is muted is stored, so that a kind added later reaches everyone."""
    User.objects.filter(username=viewer.login).update(muted_kinds=[kind for kind in KINDS if kind not in wanted])


def take_verified_address(user: User, address: str) -> None:
    """From the identity provider, at each sign-in."""
    if _is_address(address):
        User.objects.filter(id=user.id).update(email=address)


@transaction.atomic
def delete_account(login: str, actor: audit.Actor) -> None:
    """Frees the login for someone else. The account's tokens and sessions go with it; its audit entries stay."""
    user = _named(User.objects.select_for_update(), login)
    if user is None:
        raise ValidationError(f"There is no account {login}.")
    audit.note(actor, "delete", "people", user.username, timezone.now(), _described(user), None)
    revocation.shut_out(user, actor)
    user.delete()


def _named(users: QuerySet[User], login: str) -> User | None:
    return users.filter(username=normal_login(login)).first() if login.isprintable() else None


def _save(
    user: User,
    actor: audit.Actor,
    *,
    role: str | None = None,
    active: bool | None = None,
    password: str | None = None,
    email: str | None = None,
) -> User:
    before = _described(user) if user.pk else None
    was_active = user.is_active
    user.role = user.role if role is None else role
    user.is_active = user.is_active if active is None else active
    user.email = user.email if email is None else email.strip()
    if password is not None:
        _set_password(user, password)
    elif not user.pk:
        user.set_unusable_password()
    user.full_clean(exclude=["password"])
    user.save()
    now = timezone.now()
    # Also on the way back, for a sign-in that was under way and for an account that an older release turned off.
    if not (was_active and user.is_active):
        revocation.shut_out(user, actor)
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
    sign_in.attempts_on(user.username).delete()  # guesses at the old one no longer keep the owner out


def _described(user: User) -> dict[str, object]:
    return {"role": user.role or "none", "active": user.is_active} | ({"email": user.email} if user.email else {})


def _is_address(text: str) -> bool:
    try:
        validate_email(text)
    except ValidationError:
        return False
    return len(text) <= MAX_EMAIL
