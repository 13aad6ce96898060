"""Accounts, and the caller's own rights. Roles in teams are part of the policy."""

from datetime import datetime
from typing import Annotated, Literal

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import path
from pydantic import BeforeValidator, Field

from portal.api.errors import invalid
from portal.api.operations import operation, route
from portal.api.shapes import Input, Shape, TextOrNull, described, each, page_of, read_from
from quotas.access.models import User
from quotas.access.rules import Viewer
from quotas.accounts import services as people
from quotas.common.paging import paginate

MAX_PASSWORD = 1000

PortalRole = Literal["admin", "auditor", "none"]
TeamRole = Annotated[Literal["lead", "member", "viewer"], BeforeValidator(lambda role: role.name.lower())]


class Me(Shape):
    login: str
    admin: bool = read_from("is_admin")
    auditor: bool = read_from("is_auditor")
    teams: dict[str, TeamRole] = read_from("roles", "Your role in each, inherited ones included.")
    read_only: bool
    token_name: str = read_from("token")
    token_team: TextOrNull
    token_expires_at: datetime | None = read_from("token_expiry")


class Person(Shape):
    login: str = read_from("username")
    role: PortalRole = described("Given in the portal.")
    effective_role: PortalRole = described("With what the identity provider's groups give.")
    active: bool = read_from("is_active")
    lapsed: bool = described("The identity provider has not vouched for it lately.")
    provider_groups: list[str]
    provider_seen_at: datetime | None
    created_at: datetime = read_from("date_joined")
    signed_in_at: datetime | None = read_from("last_login")


class NewPerson(Input):
    login: str
    role: PortalRole = "none"
    password: str | None = Field(None, max_length=MAX_PASSWORD, description="For signing in without the provider.")


class PersonPatch(Input):
    role: PortalRole | None = None
    active: bool | None = Field(None, description="Turning an account off ends its sessions and tokens for good.")
    password: str | None = Field(None, max_length=MAX_PASSWORD)


@operation(Me)
def get_me(viewer: Viewer) -> object:
    """Who the token is, and what it may do."""
    return viewer


@operation(page_of(Person))
def list_people(viewer: Viewer, query: QueryDict) -> object:
    """List accounts."""
    return each(paginate(query, people.accounts(viewer)), _flat)


@operation(Person, status=201)
def create_person(viewer: Viewer, body: NewPerson) -> object:
    """Create an account."""
    try:
        return _flat(people.create_account(viewer, body.login, role=_stored(body.role), password=body.password))
    except ValidationError as error:
        if "username" in getattr(error, "error_dict", ()):  # the model's name for it
            raise invalid("login", " ".join(error.message_dict["username"])) from None
        raise


@operation(Person)
def get_person(viewer: Viewer, login: str) -> object:
    """An account."""
    return _flat(people.find_account(viewer, login))


@operation(Person)
def update_person(viewer: Viewer, login: str, body: PersonPatch) -> object:
    """Set an account's role or password, or turn it off or on."""
    role = body.role and _stored(body.role)
    return _flat(people.update_account(viewer, login, role=role, active=body.active, password=body.password))


def _flat(user: User) -> object:
    standing = people.standing_of(user)
    roles = {"role": user.role or "none", "effective_role": standing.role or "none"}
    return vars(user) | roles | {"lapsed": standing.state == "lapsed"}


def _stored(role: PortalRole) -> str:
    return "" if role == "none" else role


urlpatterns = [
    path("me/", route(get=get_me)),
    path("people/", route(get=list_people, post=create_person)),
    path("people/<str:login>/", route(get=get_person, patch=update_person)),
]
