"""API tokens."""

from datetime import datetime
from typing import Annotated, Any, Literal

from django.http import QueryDict
from django.urls import path
from pydantic import BeforeValidator, Field

from portal.api.operations import operation, route
from portal.api.shapes import Input, Moment, Shape, TextOrNull, described, page_of, read_from
from quotas.access import models as tables
from quotas.access.rules import Viewer
from quotas.accounts import revocation, tokens
from quotas.common.paging import paginate


class Token(Shape):
    id: int
    name: str
    login: Annotated[str, BeforeValidator(lambda user: user.username)] = read_from("user", "Of whoever made it.")
    team: TextOrNull = described("Null for a personal token.")
    state: Literal["active", "lapsed", "expired", "revoked"] = described("Lapsed: its maker has lost the right to it.")
    hint: str = described("The secret's last characters.")
    read_only: bool
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    used_at: datetime | None
    made_with: list[int] = described(
        "The id of the token that made it, and with which it ends. An older token may have several possible makers."
    )


class RevokedToken(Token):
    revoked_with_it: list[Token] = described("The tokens that were made with it, to any depth.")
    changed_accounts: list[str] = described(
        "Logins created or changed with any of these tokens. They stay as they are."
    )


class IssuedToken(Token):
    secret: str = described("Shown this once.")


class NewToken(Input):
    name: str = Field(min_length=1, max_length=tokens.MAX_NAME)
    team: str | None = Field(None, description="For a token that acts as a member of this team, and not as you.")
    read_only: bool = False
    expires_at: Moment | None = Field(None, description="Never, if unset.")


@operation(page_of(Token))
def list_tokens(viewer: Viewer, query: QueryDict) -> object:
    """List your tokens and those of the teams that you lead.

    Administrators and auditors see all.
    """
    return paginate(query, tokens.tokens_of(viewer), _with_states)


@operation(IssuedToken, status=201)
def create_token(viewer: Viewer, body: NewToken) -> object:
    """Make a token."""
    token, secret = tokens.create(
        viewer, body.name, team=body.team or "", read_only=body.read_only, expires_at=body.expires_at
    )
    return _with_states([token])[0] | {"secret": secret}


@operation(RevokedToken)
def revoke_token(viewer: Viewer, id: int) -> object:
    """Revoke a token for good, with every token that was made with it."""
    token = tokens.revoke(viewer, id)
    consequences = revocation.consequences_of(token)
    revoked, *others = _with_states([token, *consequences.tokens])
    return revoked | {"revoked_with_it": others, "changed_accounts": consequences.accounts}


def _with_states(rows: list[tables.Token]) -> list[dict[str, Any]]:
    states = tokens.states_of(rows)
    # Working out the states also finds the makers of tokens that an older release made.
    makers = dict(tables.Token.objects.filter(id__in=states).values_list("id", "made_with"))
    return [vars(row) | {"user": row.user, "state": states[row.id], "made_with": makers[row.id]} for row in rows]


urlpatterns = [
    path("tokens/", route(get=list_tokens, post=create_token)),
    path("tokens/<int:id>/revoke/", route(post=revoke_token)),
]
