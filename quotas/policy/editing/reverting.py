"""Undoing a change that the audit log records. It is an edit like any other, made from the log's entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from django.http import Http404
from django.utils import timezone

from quotas.access import services as access
from quotas.access.rules import Viewer, editable_keys
from quotas.audit import queries as audit
from quotas.audit.models import AuditEntry
from quotas.audit.services import actor_of
from quotas.common.errors import ConflictError
from quotas.ledger import state
from quotas.ledger.transactions import LedgerTransaction
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.editing import objects
from quotas.policy.editing.services import Outcome
from quotas.policy.patches import Change, Key, objects_of
from quotas.policy.spec import NAMED_SECTIONS, SINGLE_SECTIONS, InvalidPolicyError, Policy, Spec, parse_policy

_SECTIONS, _ACTIONS = (*NAMED_SECTIONS, *SINGLE_SECTIONS), ("create", "update", "delete")
_NOT_RESTORED = "comes back without the tokens, destinations, grants and requests that went with it"


@dataclass(frozen=True)
class Saved:
    """One entry, with all that were saved together with it."""

    entry: AuditEntry
    changes: list[Change]


def change_of(entry: AuditEntry) -> Change:
    return Change(Key(entry.section, entry.name), entry.before, entry.after)


def may_revert(viewer: Viewer, policy_index: PolicyIndex, entry: AuditEntry) -> bool:
    return _is_of_the_policy(entry) and _may_undo(viewer, policy_index, change_of(entry))


def read(viewer: Viewer, number: int, *, only: bool = False) -> Saved:
    """With `only`, just that entry's object."""
    if not (entry := audit.visible_entries(viewer).filter(id=number).first()):
        raise Http404("There is no such entry in the audit log.")
    policy_index = state.current_snapshot().policy_index
    if not _is_of_the_policy(entry):
        raise ConflictError("Only a change to an object of the policy can be reverted.")
    access.require(may_revert(viewer, policy_index, entry), "someone who may make that edit")
    together = AuditEntry.objects.filter(at=entry.at, batch=entry.batch).order_by("id")
    return Saved(entry, list(map(change_of, together if entry.batch and not only else [entry])))


def revert(
    viewer: Viewer, saved: Saved, *, dry_run: bool = False, allow_evictions: bool = False, reason: str = ""
) -> Outcome:
    actor, entry = actor_of(viewer, reason), saved.entry
    cause = f"Reverts the change by {entry.actor} of {timezone.localtime(entry.at):%Y-%m-%d %H:%M}."
    actor = replace(actor, reason=f"{cause} {actor.reason}".strip())

    def write(txn: LedgerTransaction) -> Outcome:
        policy_index = txn.snapshot.policy_index
        if not all(_may_undo(viewer, policy_index, change) for change in saved.changes):
            raise ConflictError("It was saved together with objects that you may not edit. Revert only this object.")
        _require_unchanged(viewer, policy_index.policy, saved.changes)
        remove = [change.key for change in saved.changes if change.before is None]
        done = objects.save_edits(txn, viewer, actor, _inverse(saved.changes), remove, allow_evictions or dry_run)
        return replace(done, warnings=[*done.warnings, *_warnings(saved.changes)])

    return objects.carry_out(viewer, write, dry_run=dry_run)


def _is_of_the_policy(entry: AuditEntry) -> bool:
    return entry.section in _SECTIONS and entry.action in _ACTIONS


def _may_undo(viewer: Viewer, policy_index: PolicyIndex, change: Change) -> bool:
    team = policy_index.teams.get(change.key.name) if change.key.section == "teams" else None
    if viewer.administers or not team or change.action != "update":
        return viewer.administers
    return {key for key, _, _ in change.fields} <= editable_keys(viewer, team)


def _require_unchanged(viewer: Viewer, policy: Policy, changes: Sequence[Change]) -> None:
    current = objects_of(policy)
    for change in changes:
        if _is_as_left(change, current.get(change.key)):
            continue
        entries = audit.visible_entries(viewer).filter(**change.key._asdict(), action__in=_ACTIONS)
        last = entries.order_by("id").last()
        by = f", last by {last.actor} on {timezone.localtime(last.at):%Y-%m-%d %H:%M}" if last else ""
        fate = "deleted" if change.key not in current else "created again" if change.after is None else "changed"
        raise ConflictError(f"The {change.key} has been {fate} since{by}, so this cannot be reverted. Edit it instead.")


def _is_as_left(change: Change, item: Spec | None) -> bool:
    """By value, since another release may have spelled out other defaults."""
    if change.after is None or item is None:
        return change.after is None and item is None
    section, name = change.key
    try:
        left = objects_of(parse_policy({section: [change.after] if name else change.after}))[change.key]
    except InvalidPolicyError:
        return False
    return left.as_document() == item.as_document()


def _inverse(changes: Sequence[Change]) -> Policy:
    named: dict[str, list[object]] = {}
    singles = {}
    for change in changes:
        values = {key: before for key, before, _ in change.fields}
        if not change.key.name:
            singles[change.key.section] = values
        elif change.before is not None:
            named.setdefault(change.key.section, []).append({"name": change.key.name, **values})
    return parse_policy({**named, **singles})


def _warnings(changes: Sequence[Change]) -> Iterator[str]:
    return (f"{it.key} {_NOT_RESTORED}" for it in changes if it.after is None and it.key.section == "teams")
