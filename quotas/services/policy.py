"""Changing the policy: all of a patch or none of it."""

from collections.abc import Collection
from dataclasses import dataclass

from quotas.rules import checks
from quotas.rules.effects import warnings_about
from quotas.rules.layout import Layout
from quotas.rules.patches import Change, Key, difference, merge, objects_of
from quotas.rules.policy import InvalidPolicyError, Policy, Problem
from quotas.rules.rulebook import Rulebook
from quotas.services import audit, policy_store, state
from quotas.services.audit import Actor
from quotas.services.ledger import open_book
from quotas.services.relayout import relayout


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    warnings: list[str]


def current_policy() -> Policy:
    return state.current_layout().rulebook.policy


def apply_document(
    patch: Policy, *, actor: Actor, prune: bool = False, dry_run: bool = False, allow_evictions: bool = False
) -> Outcome:
    with open_book() as book:
        old = book.layout
        remove = policy_store.created_by_documents() - objects_of(patch).keys() if prune else set()
        policy = _proposed(old.rulebook.policy, patch, remove, allow_evictions or dry_run)
        changes = difference(old.rulebook.policy, policy)
        if changes and not dry_run:
            policy_store.save(policy, changes, from_document=True, now=book.now)
            audit.record(actor, changes, book.now)
            relayout(book, "policy_stamp")
    return Outcome(
        changes, warnings_about(old, Layout(Rulebook(policy, old.rulebook.grants), old.nodes.values(), old.namespaces))
    )


def _proposed(current: Policy, patch: Policy, remove: Collection[Key], allow_evictions: bool) -> Policy:
    policy = merge(current, patch, remove)
    checks.validate(policy)
    if not allow_evictions and (pools := checks.evicting_pools(current, policy)):
        cause = "a NoExecute taint evicts the running pods that do not tolerate it; confirm with --allow-evictions"
        raise InvalidPolicyError([Problem(("pools", pool, "taints"), cause) for pool in pools])
    return policy
