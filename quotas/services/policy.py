"""Changing the policy: all of a patch or none of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from django.db import transaction

from quotas.models import Grant, ManagedKeys, QuotaRequest, Token
from quotas.models.audit import Door
from quotas.models.requests import Status
from quotas.rules import checks
from quotas.rules.effects import warnings_about
from quotas.rules.patches import Change, Key, difference, merge, objects_of
from quotas.rules.policy import InvalidPolicyError, Policy, Problem
from quotas.services import audit, budgets, grants, managed, policy_store, state
from quotas.services.audit import Actor
from quotas.services.book import Book
from quotas.services.effects import Baseline, Effects
from quotas.services.ledger import open_book
from quotas.services.relayout import relayout


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    warnings: list[str]
    effects: Effects = field(default_factory=Effects)


def current_policy() -> Policy:
    return state.current_layout().rulebook.policy


def apply_document(
    patch: Policy,
    *,
    actor: Actor,
    prune: bool = False,
    dry_run: bool = False,
    allow_evictions: bool = False,
    source: str = "",
    precondition: Callable[[Policy], None] = lambda _: None,
) -> Outcome:
    """With a `source`, the document manages the keys that it sets."""
    overrides = bool(source) or actor.door == Door.COMMAND

    def write(book: Book) -> list[Change]:
        current = book.layout.rulebook.policy
        precondition(current)
        remove = policy_store.created_by_documents() - objects_of(patch).keys() if prune else set()
        policy, changes = propose(current, patch, remove, allow_evictions=allow_evictions or dry_run)
        if not overrides:
            refuse(managed.trespasses(changes))
        store(book, policy, changes, actor, from_document=True)
        if overrides:
            managed.settle(patch, source, policy, actor, book.now)
        return changes

    return carry_out(write, dry_run=dry_run)


def carry_out(write: Callable[[Book], list[Change]], *, dry_run: bool) -> Outcome:
    """A dry run makes the real change and undoes it, so a preview cannot differ from what saving does."""
    with state.rehearsal() if dry_run else transaction.atomic():
        with open_book() as book:
            baseline = Baseline(book.layout)
            changes = write(book)
        effects = baseline.effects_of(book.layout) if changes else Effects()
    return Outcome(changes, warnings_about(book.layout), effects)


def propose(
    current: Policy, patch: Policy, remove: Collection[Key], *, allow_evictions: bool
) -> tuple[Policy, list[Change]]:
    policy = merge(current, patch, remove)
    checks.validate(policy)
    if not allow_evictions:
        cause = "a NoExecute taint evicts the running pods that do not tolerate it; confirm with --allow-evictions"
        refuse(Problem(("pools", pool, "taints"), cause) for pool in checks.evicting_pools(current, policy))
    return policy, difference(current, policy)


def refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise InvalidPolicyError(found[: checks.MAX_PROBLEMS])


def store(book: Book, policy: Policy, changes: list[Change], actor: Actor, *, from_document: bool) -> None:
    if not changes:
        return
    policy_store.save(policy, changes, from_document=from_document, now=book.now)
    audit.record(actor, changes, book.now)
    relayout(book, "policy_stamp", policy)
    budgets.follow_policy(book, changes)
    deleted = [change.key for change in changes if change.after is None]
    for key in deleted:
        ManagedKeys.objects.filter(section=key.section, name=key.name).delete()
    if teams := [key.name for key in deleted if key.section == "teams"]:
        _close_teams(book, teams)


def _close_teams(book: Book, teams: list[str]) -> None:
    """So that a later team of the same name inherits nothing."""
    grants.end_now(book, Grant.objects.filter(team__in=teams))
    QuotaRequest.objects.filter(team__in=teams, status=Status.PENDING).update(
        status=Status.WITHDRAWN, decided_at=book.now, note="The team was deleted."
    )
    Token.objects.filter(team__in=teams, revoked_at=None).update(revoked_at=book.now)
