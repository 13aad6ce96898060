"""Destinations and deliveries, without the addresses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import django_filters as filters
from django.conf import settings
from django.db.models import Count, Min, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.http import QueryDict

from quotas.access import services as access
from quotas.access.filters import Filters
from quotas.access.rules import Viewer
from quotas.common.paging import Page, paginate
from quotas.notifications import services as destinations
from quotas.notifications.models import Delivery, DeliveryState, Destination, Notification
from quotas.notifications.rules import KINDS, TEST, Outcome
from quotas.notifications.senders import EMAIL


class DeliveryFilters(Filters):
    state = filters.ChoiceFilter(choices=DeliveryState.choices, help_text="Pending ones are still being tried.")
    kind = filters.ChoiceFilter(
        choices=[(kind, kind) for kind in (*KINDS, TEST)],
        field_name="notification__kind",
        help_text="What it is about.",
    )

    class Meta:
        model = Delivery
        fields: list[str] = []


@dataclass(frozen=True)
class DestinationView:
    id: int
    name: str
    service: str
    team: str | None
    kinds: list[str]
    created_at: datetime
    state: str  # unused, sending, working or failing
    waiting: int
    tried_at: datetime | None
    error: str


@dataclass(frozen=True)
class DeliveryView:
    id: int
    kind: str
    team: str
    subject: str
    path: str
    destination: str
    login: str
    state: str
    attempts: int
    queued_at: datetime
    tried_at: datetime | None
    due_at: datetime | None
    error: str


def list_destinations(viewer: Viewer, query: QueryDict) -> Page[DestinationView]:
    access.require_overview(viewer)
    return paginate(query, Destination.objects.order_by("name").values_list("id", flat=True), _destination_views)


def destination_view(viewer: Viewer, number: int) -> DestinationView:
    return _destination_views([destinations.find(viewer, number).id])[0]


def list_deliveries(viewer: Viewer, query: QueryDict) -> Page[DeliveryView]:
    access.require_overview(viewer)
    rows, _ = DeliveryFilters.apply(viewer, query, Delivery.objects.select_related("notification", "destination"))
    return paginate(query, rows.order_by("-id"), lambda page: [delivery_view(row) for row in page])


def failures(viewer: Viewer) -> list[tuple[str, str]]:
    """Who is not reached, and why: people while their mail is being retried, and each destination that last failed."""
    access.require_overview(viewer)
    retried = Delivery.objects.filter(state=DeliveryState.PENDING, destination=None).exclude(error="")
    mail = [("people by mail", error) for error in retried.order_by("-tried_at").values_list("error", flat=True)[:1]]
    failing = Destination.objects.annotate(error=_latest("error")).filter(error__gt="")
    return mail + list(failing.order_by("name").values_list("name", "error"))


def can_send(kind: str) -> bool:
    """Is there a mail server, or a destination that takes this kind and needs none?"""
    wishes = Destination.objects.exclude(service=EMAIL).values_list("kinds", flat=True)
    return bool(settings.EMAIL_HOST) or any(not kinds or kind in kinds for kinds in wishes)


def outcomes(kind: str, keys: Collection[str]) -> dict[str, Outcome]:
    pending = Q(deliveries__state=DeliveryState.PENDING)
    rows = (
        Notification.objects.filter(kind=kind, key__in=keys)
        .values("key", "routed")
        .annotate(
            # An earlier release's worker records it on the delivery alone.
            sent=Coalesce(Min("sent_at"), Min("deliveries__tried_at", filter=Q(deliveries__state=DeliveryState.SENT))),
            queued=Count("deliveries"),
            pending=Count("deliveries", filter=pending),
            retried=Count("deliveries", filter=pending & Q(deliveries__error__gt="")),
        )
    )
    return dict.fromkeys(keys, Outcome("unsent")) | {row["key"]: _outcome(row) for row in rows}


def delivery_view(row: Delivery) -> DeliveryView:
    item = row.notification
    return DeliveryView(
        **{name: getattr(item, name) for name in ("kind", "team", "subject", "path")},
        **{name: getattr(row, name) for name in ("id", "login", "state", "attempts", "queued_at", "tried_at", "error")},
        destination=row.destination.name if row.destination else "",
        due_at=row.due_at if row.state == DeliveryState.PENDING else None,
    )


def _outcome(row: Mapping[str, Any]) -> Outcome:
    if row["sent"]:
        return Outcome("sent", row["sent"])
    if row["pending"] or not row["routed"]:
        return Outcome("retrying" if row["retried"] else "sending")
    return Outcome("failed" if row["queued"] else "unsent")


def _latest(column: str) -> Subquery:
    """Of a destination's last attempt that has an outcome."""
    with_outcome = Delivery.objects.filter(~Q(error="") | Q(state=DeliveryState.SENT), destination=OuterRef("id"))
    return Subquery(with_outcome.order_by("-tried_at", "-id").values(column)[:1])


def _destination_views(ids: list[int]) -> list[DestinationView]:
    rows = Destination.objects.filter(id__in=ids).annotate(
        waiting=Count("deliveries", filter=Q(deliveries__state=DeliveryState.PENDING)),
        tried_at=_latest("tried_at"),
        error=_latest("error"),
    )
    fields = ("id", "name", "service", "team", "kinds", "created_at", "waiting", "tried_at", "error")
    return [_destination_view(row) for row in rows.order_by("name").values(*fields)]


def _destination_view(row: Mapping[str, Any]) -> DestinationView:
    state = "failing" if row["error"] else "sending" if row["waiting"] else "working" if row["tried_at"] else "unused"
    return DestinationView(**{**row, "state": state, "error": row["error"] or ""})
