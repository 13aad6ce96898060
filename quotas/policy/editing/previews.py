"""Nothing is saved that has not been previewed, and nothing goes with it that its page did not list."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest

from quotas.audit.services import MAX_REASON
from quotas.common.printing import counted
from quotas.policy.editing.services import Outcome

T = TypeVar("T")

LISTED_FIELD = "listed"  # carries the digest of what a page listed
LIST_CHANGED = "Nothing was done, because what goes with it has changed since you opened the page. Check it again."


def digest_of(subject: object) -> str:
    return hashlib.sha256(repr(subject).encode()).hexdigest()


def do_as_listed(listed: str, act: Callable[[], T], went_with: Callable[[T], object]) -> T | None:
    """Undoes the act and returns None unless what went with it has the digest `listed`. A script need not send one."""
    if not listed:
        return act()
    with transaction.atomic():
        done = act()
        if digest_of(went_with(done)) == listed:
            return done
        transaction.set_rollback(True)
    return None


def preview_or_save(request: HttpRequest, subject: object, change: Callable[..., Outcome]) -> dict[str, object] | None:
    """The preview's context, or None once saved. `subject` is all of the form and the policy that it depends on.

    The victims are worked out afresh just before saving, and not inside it, which would hold the ledger's lock longer.
    """
    sent, reason = request.POST.get("save", ""), request.POST.get("reason", "")
    outcome = change(dry_run=True)
    digest = digest_of((subject, outcome.effects.victims))
    is_current, unconfirmed = sent.startswith(digest), lacks_confirmation(request, outcome)
    # Without its confirmation, a taint is refused beside its field.
    if is_current and (not unconfirmed or outcome.effects.evicts_by_taint):
        saved = do_as_listed(
            sent.removeprefix(digest), lambda: change(allow_evictions=not unconfirmed, reason=reason), _records
        )
        if saved:
            messages.success(request, f"Saved.{what_follows(saved)}")
            return None
    if any(item.after is None for item in outcome.changes):
        digest += digest_of(_records(outcome))
    asks_again = is_current and unconfirmed
    outdated = "save" in request.POST and not asks_again
    return context_of(request, outcome) | {"digest": digest, "outdated": outdated, "unconfirmed": asks_again}


def lacks_confirmation(request: HttpRequest, outcome: Outcome) -> bool:
    return outcome.effects.evicts and not request.POST.get("allow_evictions")


def context_of(request: HttpRequest, outcome: Outcome) -> dict[str, object]:
    return {"outcome": outcome, "reason": request.POST.get("reason", ""), "max_reason": MAX_REASON}


def what_follows(outcome: Outcome) -> str:
    starting, evicted = len(outcome.effects.starting), outcome.effects.eviction_count
    starts = f" {starting} waiting pod(s) can now start." if starting else ""
    return starts + (f" {counted(evicted, 'running pod')} will be evicted." if evicted else "")


def _records(outcome: Outcome) -> list[tuple[str, int]]:
    """The dependents outside the policy, such as tokens. The policy's version stands for the others."""
    return sorted((item.kind, item.row) for item in outcome.dependents if item.row is not None)
