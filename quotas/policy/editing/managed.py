"""Keys that a document owns, so that nobody edits in the pages what Git would put back."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from quotas.audit import services as audit
from quotas.policy import sources
from quotas.policy.models import ManagedKeys
from quotas.policy.patches import Change, Key
from quotas.policy.sources import EXISTENCE, KeyOwnership, KeyOwnerships


def read_ownerships(**only: str) -> KeyOwnerships:
    ownerships: dict[Key, dict[str, KeyOwnership]] = defaultdict(dict)
    for row in ManagedKeys.objects.filter(**only).order_by("source"):
        ownership = KeyOwnership(frozenset(row.keys), frozenset(row.shared), frozenset(row.dropped), row.prunes)
        ownerships[Key(row.section, row.name)][row.source] = ownership
    return dict(ownerships)


def read_managers(**only: str) -> dict[Key, dict[str, str]]:
    """For each object, the source of each managed key."""
    return {key: sources.managers(ownerships) for key, ownerships in read_ownerships(**only).items()}


def sources_of(key: Key) -> dict[str, str]:
    return read_managers(section=key.section, name=key.name).get(key, {})


def follow_changes(changes: Iterable[Change]) -> None:
    """Ownership goes with its object. A setting that someone has changed is no longer its former source's to prune."""
    deleted = defaultdict(list)
    for change in changes:
        if change.after is None:
            deleted[change.key.section].append(change.key.name)
        elif not change.key.name:
            for row in ManagedKeys.objects.filter(**change.key._asdict()):
                row.dropped = sorted(set(row.dropped) - {name for name, _, _ in change.fields})
                row.save(update_fields=["dropped"])
    for section, names in deleted.items():
        ManagedKeys.objects.filter(section=section, name__in=names).delete()


def save(before: KeyOwnerships, after: KeyOwnerships, source: str, actor: audit.Actor, now: datetime) -> None:
    if after == before:
        return
    ManagedKeys.objects.all().delete()
    ManagedKeys.objects.bulk_create(
        ManagedKeys(
            **key._asdict(),
            source=owner,
            keys=sorted(c.managed),
            shared=sorted(c.shared),
            dropped=sorted(c.dropped),
            prunes=c.prunes,
        )
        for key, ownerships in after.items()
        for owner, c in ownerships.items()
    )
    for key, lost in sources.losses(before, after, source).items():
        now_with = {name: owner for name, owner in sources.managers(after.get(key, {})).items() if name in lost}
        team = key.name if key.section == "teams" else ""
        audit.note(actor, "take over" if now_with else "release", *key, now, lost, now_with or None, team=team)
    audit.note(actor, "manage" if source else "release", "document", source, now, _counts(before), _counts(after))


def _counts(ownerships: KeyOwnerships) -> dict[str, int]:
    return {"managed keys": sum(len(sources.managers(of_one).keys() - {EXISTENCE}) for of_one in ownerships.values())}
