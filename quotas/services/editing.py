"""Edits to the policy by someone who is signed in. Each names the version that it was made from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404

from quotas.models import AuditEntry
from quotas.rules import delegation
from quotas.rules.access import Viewer, editable_keys
from quotas.rules.patches import Change, Key, difference, merge, objects_of, version_of
from quotas.rules.policy import Policy, Spec, parse_policy
from quotas.rules.rulebook import Rulebook
from quotas.services import access, managed, policy, state
from quotas.services.audit import actor_of
from quotas.services.book import Book
from quotas.services.errors import ConflictError, StaleEditError
from quotas.services.policy import Outcome

ANY_VERSION = "*"


@dataclass(frozen=True)
class Stored:
    """One object of the policy as an editor gets it."""

    key: Key
    item: Spec
    managed: Mapping[str, str]  # the source of each managed key

    @property
    def document(self) -> dict[str, Any]:
        """With its defaults, if it is a section that holds one object."""
        return self.item.as_document() if self.key.name else self.item.model_dump(mode="json", by_alias=True)

    @property
    def sources(self) -> list[str]:
        return sorted(set(self.managed.values()))

    @property
    def version(self) -> str:
        return version_of(self.item)


def read_object(viewer: Viewer, key: Key) -> Stored:
    return Stored(key, _find(viewer, state.current_layout().rulebook, key), managed.sources_of(key))


def read_section(viewer: Viewer, section: str) -> list[Stored]:
    if section != "teams":
        access.require_overview(viewer)
    claims = managed.read_claims(section=section)
    items = [item for item in getattr(policy.current_policy(), section) if viewer.sees(item.name)]
    return [Stored(key := Key(section, item.name), item, claims.get(key, {})) for item in items]


def create_object(
    viewer: Viewer, section: str, values: Mapping[str, Any], *, dry_run: bool = False, allow_evictions: bool = False
) -> Outcome:
    access.require_admin(viewer)
    patch = parse_policy({section: [values]})
    (key,) = objects_of(patch)

    def write(book: Book) -> list[Change]:
        if key in objects_of(book.layout.rulebook.policy):
            raise ConflictError(f"There is a {key} already.")
        return _save(book, viewer, patch, [], allow_evictions or dry_run)

    return policy.carry_out(write, dry_run=dry_run)


def update_object(
    viewer: Viewer,
    key: Key,
    values: Mapping[str, Any],
    *,
    version: str,
    dry_run: bool = False,
    allow_evictions: bool = False,
) -> Outcome:
    """Sets the given keys, in the document's spelling, and leaves the others."""
    require_editor(viewer, state.current_layout().rulebook, key)
    patch = parse_policy({key.section: [{**values, "name": key.name}] if key.name else values})
    warnings: list[str] = []

    def write(book: Book) -> list[Change]:
        before = book.layout.rulebook
        _require_version(key, _find(viewer, before, key), version)
        if not viewer.administers:
            warnings.extend(_check_lead(viewer, before, patch, key.name))
        return _save(book, viewer, patch, [], allow_evictions or dry_run)

    outcome = policy.carry_out(write, dry_run=dry_run)
    return (
        outcome if viewer.administers else replace(outcome, warnings=warnings, effects=outcome.effects.seen_by(viewer))
    )


def delete_object(viewer: Viewer, key: Key, *, version: str, dry_run: bool = False) -> Outcome:
    _find(viewer, state.current_layout().rulebook, key)
    access.require_admin(viewer)

    def write(book: Book) -> list[Change]:
        _require_version(key, _find(viewer, book.layout.rulebook, key), version)
        return _save(book, viewer, Policy(), [key], False)

    return policy.carry_out(write, dry_run=dry_run)


def apply_document(
    viewer: Viewer,
    patch: Policy,
    *,
    version: str = ANY_VERSION,
    prune: bool = False,
    dry_run: bool = False,
    allow_evictions: bool = False,
    source: str = "",
) -> Outcome:
    """A dry run changes nothing, so an auditor or a read-only token may check a pull request with it."""
    if dry_run:
        access.require_overview(viewer)
    else:
        access.require_admin(viewer)
    return policy.apply_document(
        patch,
        actor=actor_of(viewer),
        prune=prune,
        dry_run=dry_run,
        allow_evictions=allow_evictions,
        source=source,
        precondition=lambda current: _require_version(None, current, version),
    )


def require_editor(viewer: Viewer, rulebook: Rulebook, key: Key) -> None:
    _find(viewer, rulebook, key)
    if key.section == "teams":
        access.require(bool(editable_keys(viewer, rulebook.teams[key.name])), "a lead or an administrator")
    else:
        access.require_admin(viewer)


def _find(viewer: Viewer, rulebook: Rulebook, key: Key) -> Spec:
    if key.section == "teams":
        return access.visible_team(viewer, rulebook, key.name)
    access.require_overview(viewer)
    if (item := objects_of(rulebook.policy).get(key)) is None:
        raise Http404(f"There is no such {key.section.removesuffix('s')}.")
    return item


def _require_version(key: Key | None, item: Spec, version: str) -> None:
    if version in (ANY_VERSION, version_of(item)):
        return
    last = AuditEntry.objects.filter(**key._asdict()).order_by("id").last() if key else None
    by = f", last by {last.actor}" if last else ""
    raise StaleEditError(f"The {key or 'policy'} has been changed since you read it{by}. Nothing was saved.")


def _save(book: Book, viewer: Viewer, patch: Policy, remove: list[Key], allow_evictions: bool) -> list[Change]:
    proposed, changes = policy.propose(book.layout.rulebook.policy, patch, remove, allow_evictions=allow_evictions)
    policy.refuse(managed.trespasses(changes))
    policy.store(book, proposed, changes, actor_of(viewer), from_document=False)
    return changes


def _check_lead(viewer: Viewer, old: Rulebook, patch: Policy, team: str) -> list[str]:
    """Comes before validation, whose messages may name other teams. Returns warnings."""
    proposed = merge(old.policy, patch)
    keys = {name for change in difference(old.policy, proposed) for name, _, _ in change.fields}
    if denied := keys - editable_keys(viewer, old.teams[team]):
        raise PermissionDenied(f"You may not change this team's {', '.join(sorted(denied))}.")
    if "quotas" not in keys:
        return []
    new = Rulebook(proposed, old.grants)
    policy.refuse(delegation.faults_of_division(old, new, team))
    return list(delegation.lost_guarantees(old, new, team))
