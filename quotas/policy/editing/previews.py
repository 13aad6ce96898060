"""Nothing is saved that has not been previewed, and nothing goes with it that its page did not list."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest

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
    """The preview's context, or None once saved. `subject` is all of the form and the policy that it depends on."""
    digest, sent, evicts = digest_of(subject), request.POST.get("save", ""), "allow_evictions" in request.POST
    if sent.startswith(digest) and (
        outcome := do_as_listed(sent.removeprefix(digest), lambda: change(allow_evictions=evicts), _records)
    ):
        starting = len(outcome.effects.starting)
        messages.success(request, f"Saved. {starting} waiting pod(s) can now start." if starting else "Saved.")
        return None
    outcome = change(dry_run=True)
    if any(item.after is None for item in outcome.changes):
        digest += digest_of(_records(outcome))
    return {"outcome": outcome, "digest": digest, "outdated": "save" in request.POST}


def _records(outcome: Outcome) -> list[tuple[str, int]]:
    """The dependents outside the policy, such as tokens. The policy's version stands for the others."""
    return sorted((item.kind, item.row) for item in outcome.dependents if item.row is not None)
