"""Notifications that come of time passing, and not of a write."""

from datetime import datetime, timedelta

from django.db import transaction

from quotas.grants.models import Grant
from quotas.ledger import state
from quotas.ledger.models.sync import SyncState, SyncTarget
from quotas.notifications.models import Notification, Outage
from quotas.notifications.outbox import extra_gpus, moment, notify, notify_of_request
from quotas.notifications.rules import GRANT_NOTICE, grant_ends_soon

SYNC_PATIENCE = timedelta(minutes=5)
MAX_LISTED = 10


def raise_due() -> None:
    now = state.now()
    _remind_of_grants(now)
    _follow_sync(now)


def _remind_of_grants(now: datetime) -> None:
    near = Grant.objects.filter(until__gt=now, until__lte=now + GRANT_NOTICE).select_related("request")
    ending = {str(grant.id): grant for grant in near if grant_ends_soon(grant.since, grant.until, now)}
    for key in ending.keys() - Notification.objects.filter(kind="grant", key__in=ending).values_list("key", flat=True):
        grant = ending[key]
        subject = f"{grant.team}'s grant of {extra_gpus(grant)} ends soon"
        body = f"It ends at {moment(grant.until)}, and the limit goes back down. Ask again if the team needs it longer."
        notify_of_request("grant", key, grant.request, subject, body)


def _follow_sync(now: datetime) -> None:
    faults, outage = _sync_faults(), Outage.objects.filter(part="sync").first()
    if outage is None:
        if faults:
            Outage.objects.get_or_create(part="sync", defaults={"since": now})
        return
    key, since = outage.since.isoformat(), moment(outage.since)
    if not faults:
        with transaction.atomic():
            if outage.announced:
                notify("sync", f"{key} over", "", "Sync no longer fails", f"It had failed since {since}.", path="/")
            outage.delete()
    elif not outage.announced and now - outage.since >= SYNC_PATIENCE:
        lead = f"Since {since}, some ConfigMaps, taints or Queues could not be written. Limits are still enforced."
        with transaction.atomic():
            notify("sync", key, "", "Sync with the cluster is failing", "\n".join([lead, "", *faults]), path="/")
            Outage.objects.filter(part="sync").update(announced=True)


def _sync_faults() -> list[str]:
    sync = SyncState.objects.get()
    if sync.paused:
        return []
    failing = SyncTarget.objects.exclude(error="").order_by("id")[:MAX_LISTED]
    return [sync.error] if sync.error else [f"{target}: {target.error}" for target in failing]
