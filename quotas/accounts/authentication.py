from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from quotas.access.models import User
from quotas.access.rules import Viewer
from quotas.accounts import tokens


class BearerToken(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Viewer] | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        found = tokens.authenticate(secret.strip())
        if found is None:
            raise AuthenticationFailed("The token is wrong, expired or revoked, or its maker has lost the right to it.")
        return found[0].user, found[1]

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
