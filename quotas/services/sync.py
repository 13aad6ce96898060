"""The record of what was written to the cluster."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from celery import current_app
from django.db import transaction

from quotas.models import SyncState, SyncTarget
from quotas.services import state

log = logging.getLogger(__name__)

SYNC_TASK = "gpuquota.sync"


class Target(NamedTuple):
    kind: str
    namespace: str
    name: str


@dataclass(frozen=True)
class Result:
    desired: str
    applied: str
    wrote: bool = False
    error: str = ""


def request_sync() -> None:
    """Queue a pass once the transaction commits. If the broker is down, the periodic pass catches up."""
    transaction.on_commit(_send)


def known_targets(kind: str) -> dict[Target, SyncTarget]:
    return {Target(row.kind, row.namespace, row.name): row for row in SyncTarget.objects.filter(kind=kind)}


@transaction.atomic
def record_pass(stamp: str, results: Mapping[Target, Result]) -> None:
    """A target with no result is no longer ours."""
    now = state.now()
    rows = {Target(row.kind, row.namespace, row.name): row for row in SyncTarget.objects.all()}
    changed = []
    for target, result in results.items():
        row = rows.get(target) or SyncTarget(**target._asdict())
        if result.wrote or (row.desired, row.applied, row.error) != (result.desired, result.applied, result.error):
            row.applied_at = row.applied_at if result.error and not result.wrote else now
            row.desired, row.applied, row.error = result.desired, result.applied, result.error
            changed.append(row)
    SyncTarget.objects.bulk_create(
        changed,
        batch_size=500,
        update_conflicts=True,
        unique_fields=Target._fields,
        update_fields=["desired", "applied", "applied_at", "error"],
    )
    SyncTarget.objects.filter(id__in=[row.id for target, row in rows.items() if target not in results]).delete()
    SyncState.objects.update(stamp=stamp, synced_at=now, error="")


def record_failure(error: str) -> None:
    SyncState.objects.update(error=error)


def set_paused(paused: bool) -> None:
    SyncState.objects.update(paused=paused, stamp="")


def _send() -> None:
    try:
        current_app.send_task(SYNC_TASK, retry=False)
    except Exception as error:  # each transport fails in its own way, and none may undo a save
        log.warning("Could not queue a sync; the periodic pass will do it: %s", error)
