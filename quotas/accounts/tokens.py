"""API tokens. Only a digest is stored, so a token is known once, when it is made."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import Http404
from django.utils import timezone

from quotas.access import services as access
from quotas.access.models import PortalRole, Token, User
from quotas.access.reused_names import without_namesakes
from quotas.access.rules import Role, Viewer, roles_of
from quotas.accounts import revocation
from quotas.accounts import services as people
from quotas.audit import services as audit
from quotas.ledger.state import current_snapshot, read_ledger, snapshot_at

PREFIX = "gq_"
MAX_NAME = 100
MAX_TOKENS = 100  # in force, for one person
USE_RESOLUTION = timedelta(minutes=5)  # so that reading does not write each time


def tokens_of(viewer: Viewer) -> QuerySet[Token]:
    """One's own and those of the teams one leads. Administrators and auditors see all."""
    rows = Token.objects.select_related("user").order_by("-id")
    if viewer.token_team:
        return rows.none()
    if viewer.sees_all:
        return rows
    of_teams = without_namesakes(Token.objects.filter(team__in=viewer.led_teams), viewer.roles)
    return rows.filter(Q(user__username=viewer.login) | Q(id__in=of_teams))


@transaction.atomic
def create(
    viewer: Viewer, name: str, *, team: str = "", read_only: bool = False, expires_at: datetime | None = None
) -> tuple[Token, str]:
    """A personal token, or a team's. Returns it with its secret."""
    if viewer.token_team or viewer.read_only:
        raise PermissionDenied("A team's token or a read-only one cannot make tokens.")
    if team:
        # Under the ledger's lock, so that a deletion of the team comes before this or revokes the token.
        access.visible_team(viewer, snapshot_at(read_ledger(lock=True)).policy_index, team)
        access.require(viewer.acts_as(Role.LEAD, team), "a lead of the team")
    if viewer.token_expiry and (expires_at is None or expires_at > viewer.token_expiry):
        raise ValidationError({"expires_at": "A token made with another token must expire no later than that one."})
    user = User.objects.get(username=viewer.login)
    actor = audit.actor_of(viewer)
    return issue(user, name, actor, team=team, read_only=read_only, expires_at=expires_at, maker=viewer.token_id)


@transaction.atomic
def issue(
    user: User,
    name: str,
    actor: audit.Actor,
    *,
    team: str = "",
    read_only: bool = False,
    expires_at: datetime | None = None,
    maker: int | None = None,
) -> tuple[Token, str]:
    now, name = timezone.now(), name.strip()
    if not name or len(name) > MAX_NAME or not name.isprintable():
        raise ValidationError({"name": f"Give a name of one line and at most {MAX_NAME} characters."})
    if expires_at and expires_at <= now:
        raise ValidationError({"expires_at": "The expiry must be in the future."})
    if not User.objects.select_for_update().filter(id=user.id, is_active=True).first():
        raise PermissionDenied(f"The account {user.username} is turned off.")
    in_force = revocation.in_force([user.id], now)
    if maker and maker not in in_force:
        raise PermissionDenied("The token in use has just expired or been revoked.")
    if len(in_force) >= MAX_TOKENS:
        raise ValidationError(f"{user.username} has {MAX_TOKENS} tokens in force. Revoke one first.")
    secret = PREFIX + secrets.token_urlsafe(32)
    token = user.tokens.create(
        team=team,
        name=name,
        digest=_digest(secret),
        hint=secret[-4:],
        read_only=read_only,
        created_at=now,
        expires_at=expires_at,
        made_with=[maker] if maker else [],
    )
    audit.note(actor, "create", "tokens", name, now, None, revocation.described(token), team=team)
    return token, secret


@transaction.atomic
def revoke(viewer: Viewer, number: int) -> Token:
    """With every token that was made with it."""
    token = find_revocable(viewer, number)
    User.objects.select_for_update().filter(id=token.user_id).first()
    token = find_revocable(viewer, number)  # as it is under the lock
    if token.revoked_at is None:
        revocation.revoke_token(token, audit.actor_of(viewer))
    return token


def find_revocable(viewer: Viewer, number: int) -> Token:
    token = tokens_of(viewer).filter(id=number).first()
    if token is None:
        raise Http404("There is no such token.")
    access.require(may_revoke(viewer, token), "its maker, a lead of its team or an administrator")
    return token


def states_of(rows: Collection[Token]) -> dict[int, str]:
    """By id: active, lapsed, expired or revoked. It reads the policy once, however many tokens there are."""
    now, policy_index = timezone.now(), current_snapshot().policy_index
    in_force = revocation.in_force({token.user_id for token in rows}, now)

    def state(token: Token) -> str:
        if token.revoked_at:
            return "revoked"
        if token.expires_at and token.expires_at <= now:
            return "expired"
        if token.id not in in_force:
            return "revoked"
        user = token.user
        if access.has_left(user):
            return "lapsed"
        if not token.team or people.standing_of(user).role == PortalRole.ADMIN:
            return "active"
        leads = roles_of(policy_index, user.username, user.provider_groups).get(token.team) == Role.LEAD
        return "active" if leads else "lapsed"

    return {token.id: state(token) for token in rows}


def may_revoke(viewer: Viewer, token: Token) -> bool:
    return viewer.acts_as(Role.LEAD, token.team) or (token.user.username == viewer.login and not viewer.read_only)


def authenticate(secret: str) -> tuple[Token, Viewer] | None:
    now = timezone.now()
    rows = Token.objects.filter(Q(expires_at=None) | Q(expires_at__gt=now), revoked_at=None)
    token = rows.select_related("user").filter(digest=_digest(secret)).first()
    if token and token.made_with != []:
        token = revocation.in_force([token.user_id], now).get(token.id)
    viewer = token and access.viewer_of_token(token)
    if not token or not viewer:
        return None
    if token.used_at is None or now - token.used_at > USE_RESOLUTION:
        Token.objects.filter(id=token.id).update(used_at=now)
    return token, viewer


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
