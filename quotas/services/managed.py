"""Keys that a document owns, so that nobody edits in the pages what Git would put back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from quotas.models import ManagedKeys
from quotas.rules.patches import Change, Key, keys_given, objects_of
from quotas.rules.policy import Policy, Problem
from quotas.services import audit

Claims = dict[Key, dict[str, str]]
"""For each object, the source of each managed key. `name` stands for the object's existence."""


def read_claims(**only: str) -> Claims:
    claims: Claims = defaultdict(dict)
    for row in ManagedKeys.objects.filter(**only):
        claims[Key(row.section, row.name)] |= dict.fromkeys(row.keys, row.source)
    return dict(claims)


def sources_of(key: Key) -> dict[str, str]:
    return read_claims(section=key.section, name=key.name).get(key, {})


def trespasses(changes: Iterable[Change]) -> Iterator[Problem]:
    claims = read_claims()
    for change in changes:
        sources, place = claims.get(change.key, {}), tuple(filter(None, change.key))
        if change.after is None and sources:
            yield Problem(place, f"is managed by {min(sources.values())}; remove it there")
            continue
        for name in sorted(sources.keys() & {name for name, _, _ in change.fields}):
            yield Problem((*place, name), f"is managed by {sources[name]}; change it there")


def settle(patch: Policy, source: str, remaining: Policy, actor: audit.Actor, now: datetime) -> None:
    """The patch's keys go to `source`, which gives up its others. With no source they are released."""
    before = read_claims()
    claims = {key: {name: s for name, s in before.get(key, {}).items() if s != source} for key in objects_of(remaining)}
    for key, item in objects_of(patch).items():
        given = keys_given(item) | ({"name"} if key.name else set())
        kept = {name: owner for name, owner in claims[key].items() if name not in given}
        claims[key] = kept | (dict.fromkeys(given, source) if source else {})
        if not source and kept and "name" in before.get(key, {}):
            claims[key]["name"] = before[key]["name"]
    after = {key: sources for key, sources in claims.items() if sources}
    if after == before:
        return
    ManagedKeys.objects.all().delete()
    ManagedKeys.objects.bulk_create(
        ManagedKeys(section=key.section, name=key.name, source=owner, keys=sorted(k for k in keys if keys[k] == owner))
        for key, keys in after.items()
        for owner in set(keys.values())
    )
    audit.note(actor, "manage" if source else "release", "document", source, now, _counts(before), _counts(after))


def _counts(claims: Claims) -> dict[str, int]:
    return {"managed keys": sum(len(sources.keys() - {"name"}) for sources in claims.values())}
