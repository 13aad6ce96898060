"""Where notifications go besides people's own mail. An address is a secret: it is taken in and never given out."""

from collections.abc import Collection
from uuid import uuid4

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import Http404

from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.audit import services as audit
from quotas.common.errors import ConflictError
from quotas.ledger.lock import lock_ledger
from quotas.ledger.transactions import LedgerTransaction
from quotas.notifications import senders
from quotas.notifications.models import Delivery, DeliveryState, Destination, Notification
from quotas.notifications.rules import KINDS, TEST

MAX_DESTINATIONS = 2000
MAX_NAME = 80
MAX_ADDRESS = 2000


def find(viewer: Viewer, number: int) -> Destination:
    access.require_overview(viewer)
    destination = Destination.objects.filter(id=number).first()
    if destination is None:
        raise Http404("There is no such destination.")
    return destination


def create(viewer: Viewer, name: str, address: str, team: str = "", kinds: Collection[str] = ()) -> Destination:
    """With no team it hears of all teams, and with no kinds of every kind."""
    access.require_admin(viewer)
    service = _service_of(address)
    with lock_ledger() as txn:
        if Destination.objects.count() >= MAX_DESTINATIONS:
            raise ConflictError(f"There are {MAX_DESTINATIONS:,} destinations, which is the most. Delete one first.")
        destination = Destination(address=address.strip(), service=service, created_at=txn.now)
        _save(txn, destination, name, team, kinds)
        _note(txn, viewer, "create", destination, None, _described(destination))
        return destination


def update(
    viewer: Viewer,
    number: int,
    *,
    name: str | None = None,
    address: str | None = None,
    team: str | None = None,
    kinds: Collection[str] | None = None,
) -> Destination:
    """Sets what is given. What still waits goes to the new address."""
    access.require_admin(viewer)
    service = None if address is None else _service_of(address)
    with lock_ledger() as txn:
        destination = find(viewer, number)
        before = _described(destination)
        if address and service:
            destination.address, destination.service = address.strip(), service
            destination.deliveries.filter(state=DeliveryState.PENDING).update(due_at=txn.now)
        name, team = destination.name if name is None else name, (destination.team_id or "") if team is None else team
        _save(txn, destination, name, team, destination.kinds if kinds is None else kinds)
        if (after := _described(destination) | ({"address": "replaced"} if address else {})) != before:
            _note(txn, viewer, "update", destination, before, after)
        return destination


def delete(viewer: Viewer, number: int) -> Destination:
    access.require_admin(viewer)
    with lock_ledger() as txn:
        destination = find(viewer, number)
        _note(txn, viewer, "delete", destination, _described(destination), None)
        Destination.objects.filter(id=number).delete()
        return destination


def send_test(viewer: Viewer, number: int) -> Delivery:
    """Queues one attempt, unless one already waits."""
    access.require_admin(viewer)
    with lock_ledger() as txn:
        destination = find(viewer, number)
        if waiting := destination.deliveries.filter(notification__kind=TEST, state=DeliveryState.PENDING).first():
            return waiting
        notification = Notification.objects.create(
            kind=TEST,
            key=uuid4().hex,
            subject="A test from the GPU Quota Portal",
            body=f"{viewer.login} sent this to check the destination {destination.name}.",
            created_at=txn.now,
            routed=True,
        )
        _note(txn, viewer, "test", destination, None, None)
        return destination.deliveries.create(notification=notification, queued_at=txn.now, due_at=txn.now)


def _service_of(address: str) -> str:
    address = address.strip()
    if len(address) > MAX_ADDRESS or not address.isprintable() or " " in address:
        raise ValidationError({"address": f"Give one address of at most {MAX_ADDRESS:,} characters, with no spaces."})
    service = senders.service_of(address)
    if service == senders.EMAIL and not settings.EMAIL_HOST:
        raise ValidationError({"address": "Email needs a mail server. Set GPUQUOTA_SMTP_URL and GPUQUOTA_MAIL_FROM."})
    return service


def _save(txn: LedgerTransaction, destination: Destination, name: str, team: str, kinds: Collection[str]) -> None:
    name, faults = name.strip(), {}
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        faults["name"] = f"A name is one line of at most {MAX_NAME} characters."
    elif "://" in name:
        faults["name"] = "A name is shown and audited, so it may not hold a URL."
    elif Destination.objects.filter(name=name).exclude(id=destination.pk or 0).exists():
        faults["name"] = "Another destination has this name."
    if team and team not in txn.snapshot.policy_index.teams:
        faults["team"] = "There is no such team."
    if not set(kinds) <= KINDS.keys():
        faults["kinds"] = f"The kinds are {', '.join(KINDS)}."
    elif team and set(kinds) == {"sync"}:
        faults["kinds"] = "A failing sync concerns no one team, so this destination would get nothing."
    if faults:
        raise ValidationError(faults)
    destination.name, destination.team_id = name, team or None
    destination.kinds = [kind for kind in KINDS if kind in kinds]
    destination.save()


def _described(destination: Destination) -> dict[str, object]:
    scope = {"team": destination.team_id or "all teams", "kinds": destination.kinds or "all"}
    return {"name": destination.name, "service": destination.service, **scope}


def _note(
    txn: LedgerTransaction,
    viewer: Viewer,
    action: str,
    destination: Destination,
    before: dict[str, object] | None,
    after: dict[str, object] | None,
) -> None:
    audit.note(audit.actor_of(viewer), action, "destinations", destination.name, txn.now, before, after)
