"""Fills in `Token.made_with` for tokens from a release that did not record it. A migration calls this too."""

from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

USE_LAG = timedelta(minutes=6)  # that release recorded a use to within five minutes, and pods' clocks differ


def find_makers(tokens: QuerySet[Any], audit_log: QuerySet[Any]) -> None:
    """A token's audit entry has its time of creation, and as the actor `LOGIN (token NAME)` if a token made it."""
    unknown = tokens.filter(made_with__isnull=True).values_list("id", "user_id", "user__username", "name", "created_at")
    for number, user, login, name, created_at in list(unknown):
        prefix = f"{login} (token "
        entries = audit_log.filter(at=created_at, section="tokens", action="create", name=name)
        actors = entries.filter(actor__startswith=prefix).values_list("actor", flat=True)
        names = [actor[len(prefix) : -1] for actor in actors]
        named = tokens.filter(user_id=user, name__in=names, id__lt=number, team="", read_only=False)
        # Names repeat. A maker was in force and in use at that time; if several were, all of them count.
        in_force = named.exclude(revoked_at__lt=created_at).exclude(expires_at__lt=created_at)
        in_use = in_force.filter(used_at__gte=created_at - USE_LAG)
        found = (list(rows.order_by("id").values_list("id", flat=True)) for rows in (in_use, in_force, named))
        tokens.filter(id=number).update(made_with=next(filter(None, found), []))
