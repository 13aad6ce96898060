"""Nothing is saved that has not been previewed."""

import hashlib
from collections.abc import Callable

from django.contrib import messages
from django.http import HttpRequest

from quotas.services.policy import Outcome


def preview_or_save(request: HttpRequest, subject: object, change: Callable[..., Outcome]) -> dict[str, object] | None:
    """The preview's context, or None once saved. `subject` is all that the preview depends on."""
    digest = hashlib.sha256(repr(subject).encode()).hexdigest()
    if request.POST.get("save") != digest:
        return {"outcome": change(dry_run=True), "digest": digest, "outdated": "save" in request.POST}
    outcome = change(allow_evictions="allow_evictions" in request.POST)
    starting = len(outcome.effects.starting)
    messages.success(request, f"Saved. {starting} waiting pod(s) can now start." if starting else "Saved.")
    return None
