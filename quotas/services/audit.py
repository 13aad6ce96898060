"""Who changed what."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from quotas.models import AuditEntry
from quotas.models.audit import Door
from quotas.rules.patches import Change


@dataclass(frozen=True)
class Actor:
    name: str
    door: Door


def record(actor: Actor, changes: Iterable[Change], at: datetime) -> None:
    AuditEntry.objects.bulk_create(
        (
            AuditEntry(
                at=at,
                actor=actor.name,
                door=actor.door,
                action=change.action,
                section=change.key.section,
                name=change.key.name,
                before=change.before,
                after=change.after,
            )
            for change in changes
        ),
        batch_size=500,
    )
