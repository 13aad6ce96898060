"""Accounts and API tokens."""

import hashlib
import secrets

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from quotas.models import Token, User

TOKEN_PREFIX = "gq_"


@transaction.atomic
def save_admin(login: str, password: str | None = None) -> User:
    """Create the administrator if need be. Without a password, a new one can use tokens only."""
    user = User.objects.filter(username=login).first()
    if user is None:
        user = User(username=login, role="admin")
        user.set_unusable_password()
    elif user.role != "admin":
        raise ValidationError(f"{login} exists and is not an administrator")
    if password is not None:
        validate_password(password, user)
        user.set_password(password)
    user.full_clean()
    user.save()
    return user


def create_token(user: User) -> str:
    """Only a digest is stored, so this is the one time that the token is known."""
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    Token.objects.create(user=user, digest=_digest(secret), created_at=timezone.now())
    return secret


def find_token(secret: str) -> Token | None:
    return Token.objects.select_related("user").filter(digest=_digest(secret), user__is_active=True).first()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
