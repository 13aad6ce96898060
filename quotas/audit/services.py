"""Who changed what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from quotas.access.rules import Viewer
from quotas.audit.models import AuditEntry, Via
from quotas.policy.patches import Change


@dataclass(frozen=True)
class Actor:
    name: str
    via: Via


def actor_of(viewer: Viewer) -> Actor:
    return Actor(token_actor(viewer.login, viewer.token) if viewer.token else viewer.login, Via(viewer.via))


def token_actor(login: str, token: str) -> str:
    return f"{login} (token {token})"


def record(actor: Actor, changes: Iterable[Change], at: datetime) -> None:
    entries = (
        _entry(actor, c.action, *c.key, at, c.before, c.after, c.key.name if c.key.section == "teams" else "")
        for c in changes
    )
    AuditEntry.objects.bulk_create(entries, batch_size=500)


def note(
    actor: Actor,
    action: str,
    section: str,
    name: str,
    at: datetime,
    before: Mapping[str, object] | None = None,
    after: Mapping[str, object] | None = None,
    *,
    team: str = "",
) -> None:
    """For changes outside the policy: requests, tokens and people."""
    _entry(actor, action, section, name, at, before, after, team).save()


def _entry(
    actor: Actor, action: str, section: str, name: str, at: datetime, before: object, after: object, team: str
) -> AuditEntry:
    place = {"section": section, "name": name, "team": team}
    return AuditEntry(at=at, actor=actor.name, door=actor.via, action=action, before=before, after=after, **place)
