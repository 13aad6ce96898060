"""What ends with a token or an account.

Whoever makes or revokes a token first locks its account's row, so that no token is made beside its maker's revocation.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.db.models import Q
from django.utils import timezone

from quotas.access.models import Token, User
from quotas.access.token_makers import find_makers
from quotas.audit import services as audit
from quotas.audit.models import AuditEntry


@dataclass(frozen=True)
class Consequences:
    tokens: list[Token]  # made with the token, to any depth; they end with it
    accounts: list[str]  # created or changed with any of these tokens; they stay as they are


def in_force(user_ids: Collection[int], now: datetime) -> dict[int, Token]:
    """By id. The makers are checked too, since an older release revokes only the token that it is asked to."""
    rows = (Q(expires_at=None) | Q(expires_at__gt=now)) & Q(user_id__in=user_ids, revoked_at=None)
    found: dict[int, Token] = {}
    for token in _oldest_first(rows, user_ids):
        if all(maker in found for maker in token.made_with or ()):
            found[token.id] = token
    return found


def consequences_of(token: Token) -> Consequences:
    """Of revoking it now or, once it is revoked, of that revocation."""
    moment = token.revoked_at or timezone.now()
    later = Q(user_id=token.user_id, id__gt=token.id)
    family = {token.id: token}
    for other in _oldest_first(later, [token.user_id]):
        if any(maker in family for maker in other.made_with or ()):
            family[other.id] = other
    ended = [
        other
        for other in list(family.values())[1:]
        if other.revoked_at in (None, token.revoked_at) and not (other.expires_at and other.expires_at <= moment)
    ]
    actors = {audit.token_actor(token.user.username, member.name) for member in family.values()}
    changes = AuditEntry.objects.filter(section="people", actor__in=actors, at__range=(token.created_at, moment))
    return Consequences(ended, sorted(set(changes.values_list("name", flat=True))))


def revoke_token(token: Token, actor: audit.Actor) -> None:
    now, others = timezone.now(), consequences_of(token).tokens
    _revoke(token, actor, now, {"alsoRevoked": [other.name for other in others]} if others else {})
    for other in others:
        _revoke(other, actor, now, {"revokedWith": f"token {token.name}"})


def shut_out(user: User, actor: audit.Actor) -> None:
    """Revokes the account's tokens and deletes its sessions."""
    now = timezone.now()
    for token in user.tokens.filter(revoked_at=None).order_by("id"):
        _revoke(token, actor, now, {"revokedWith": f"account {user.username}"})
    sessions = Session.objects.filter(expire_date__gt=now).iterator()
    for key in [row.session_key for row in sessions if row.get_decoded().get(SESSION_KEY) == str(user.pk)]:
        Session.objects.filter(session_key=key).delete()


def described(token: Token) -> dict[str, object]:
    expiry = token.expires_at.isoformat(timespec="seconds") if token.expires_at else "never"
    owner = {"team": token.team} if token.team else {"user": token.user.username}
    return {**owner, "readOnly": token.read_only, "expires": expiry}


def _revoke(token: Token, actor: audit.Actor, now: datetime, remarks: dict[str, object]) -> None:
    token.revoked_at = now
    token.save(update_fields=["revoked_at"])
    audit.note(actor, "revoke", "tokens", token.name, now, described(token) | remarks, None, team=token.team)


def _oldest_first(which: Q, user_ids: Collection[int]) -> list[Token]:
    """So a maker comes before what it made."""
    find_makers(Token.objects.filter(user_id__in=user_ids), AuditEntry.objects.all())
    return list(Token.objects.filter(which).select_related("user").order_by("id"))
