"""Who changed what."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import uuid4

from django.core.exceptions import ValidationError

from quotas.access.rules import Viewer
from quotas.audit.models import AuditEntry, Via
from quotas.policy.patches import Change

MAX_REASON = 500
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Actor:
    name: str
    via: Via
    reason: str = ""  # for what they do


def actor_of(viewer: Viewer, reason: str = "") -> Actor:
    name = token_actor(viewer.login, viewer.token) if viewer.token else viewer.login
    return Actor(name, Via(viewer.via), checked_reason(reason))


def checked_reason(reason: str) -> str:
    """As one line."""
    line = " ".join(reason.split())
    if len(line) > MAX_REASON or _UNPRINTABLE.search(line):
        raise ValidationError({"reason": f"The reason must be text of at most {MAX_REASON} characters."})
    return line


def token_actor(login: str, token: str) -> str:
    return f"{login} (token {token})"


def record(actor: Actor, changes: Iterable[Change], at: datetime) -> None:
    entries = [
        _entry(actor, c.action, *c.key, at, c.before, c.after, c.key.name if c.key.section == "teams" else "")
        for c in changes
    ]
    batch = uuid4().hex
    for entry in entries:
        entry.batch = batch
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
    who = {"actor": actor.name, "door": actor.via, "reason": actor.reason}
    return AuditEntry(at=at, action=action, before=before, after=after, **who, **place)
