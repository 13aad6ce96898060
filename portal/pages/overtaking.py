"""Stops a form that acts on something which has changed since its page was opened.

A form that edits stored values is an `EditForm`, which compares them one by one. The forms here have none to compare,
so they carry the number of the audit log's last entry, and later entries on their subject stop them.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db.models import Max, Q
from django.http import HttpRequest

from portal.pages.fields import MomentField
from portal.pages.resending import OPENED_FIELD
from quotas.access.rules import Viewer
from quotas.audit.models import AuditEntry
from quotas.notifications.models import Destination

MAX_SHOWN = 20


def _deleted_object(request: HttpRequest, viewer: Viewer, section: str, name: str) -> Q:
    itself = Q(section=section, name=name)
    return itself | Q(team=name) | Q(section="destinations", after__team=name) if section == "teams" else itself


def _deleted_destination(request: HttpRequest, viewer: Viewer, number: int) -> Q:
    return Q(section="destinations", name__in=Destination.objects.filter(id=number).values("name")) & ~Q(action="test")


def _corrected_price(request: HttpRequest, viewer: Viewer) -> Q:
    model, pool = (request.POST.get(name, "").replace("\0", "") for name in ("model", "pool"))
    corrections = Q(section="prices", name=f"{model} in {pool}" if pool else model)
    with suppress(ValidationError):  # the form names a wrong date
        since = MomentField().clean(request.POST.get("since"))
        until = MomentField(required=False).clean(request.POST.get("until"))
        corrections = Q(id__in=[e.id for e in AuditEntry.objects.filter(corrections) if _overlaps(e, since, until)])
    return corrections | (Q(section="pools", name=pool) if pool else Q(section="models", name=model))


def _overlaps(correction: AuditEntry, since: datetime, until: datetime | None) -> bool:
    dates = re.search(r" from (\S+) until (\S+)$", "".join((correction.after or {}).get("pricePerHour", ())))
    if not dates:
        return True
    start, end = map(datetime.fromisoformat, dates.groups())
    return since < end and (until is None or start < until)


# By the route's name. Each is for administrators alone.
SUBJECTS: dict[str, Callable[..., Q]] = {
    "delete": _deleted_object,
    "destination-delete": _deleted_destination,
    "correct-price": _corrected_price,
}


def unseen_changes(request: HttpRequest, viewer: Viewer) -> list[AuditEntry]:
    """Also notes on the request which entry the next form is to carry."""
    route = request.resolver_match
    if not route or route.url_name not in SUBJECTS or not viewer.administers:
        return []
    opened = last = AuditEntry.objects.aggregate(last=Max("id"))["last"] or 0
    with suppress(ValueError):  # a script need not say
        opened = max(0, min(last, int(request.POST.get(OPENED_FIELD, ""))))
    changes = []
    if opened < last:
        subject = SUBJECTS[route.url_name](request, viewer, **route.kwargs)
        changes = list(AuditEntry.objects.filter(subject, id__gt=opened).order_by("-id")[:MAX_SHOWN])
    request.opened = last if changes else opened  # type: ignore[attr-defined]
    return changes
