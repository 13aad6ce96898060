"""The record of what was written to the cluster."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from celery import current_app
from django.db import transaction

from quotas.ledger import state
from quotas.ledger.models.sync import SyncState, SyncTarget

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


def known_targets(kind: str, names: Collection[str] | None = None) -> dict[Target, SyncTarget]:
    rows = SyncTarget.objects.filter(kind=kind, **({} if names is None else {"name__in": names}))
    return {Target(row.kind, row.namespace, row.name): row for row in rows}


@transaction.atomic
def record_pass(stamp: str, results: Mapping[Target, Result], *, among: Collection[Target] | None = None) -> None:
    """A target with no result is no longer ours. A pass that looked at only some targets names them in `among`."""
    now, stored = state.now(), SyncTarget.objects.all()
    if among is not None:
        kinds, namespaces, names = ({target[index] for target in among} for index in range(len(Target._fields)))
        stored = stored.filter(kind__in=kinds, namespace__in=namespaces, name__in=names)
    fields = ("id", "desired", "applied", "error", "applied_at")
    rows = {Target(*row[:3]): row[3:] for row in stored.values_list(*Target._fields, *fields)}
    changed = []
    for target, result in results.items():
        _, *recorded, applied_at = rows.get(target, (None, "", "", "", None))
        if result.wrote or recorded != [result.desired, result.applied, result.error]:
            row = SyncTarget(**target._asdict(), desired=result.desired, applied=result.applied, error=result.error)
            row.applied_at = applied_at if result.error and not result.wrote else now
            changed.append(row)
    SyncTarget.objects.bulk_create(
        changed,
        batch_size=500,
        update_conflicts=True,
        unique_fields=Target._fields,
        update_fields=["desired", "applied", "applied_at", "error"],
    )
    looked_at = rows.keys() if among is None else rows.keys() & among
    SyncTarget.objects.filter(id__in=[rows[target][0] for target in looked_at - results.keys()]).delete()
    reached_cluster = among is None or bool(among)
    SyncState.objects.update(stamp=stamp, **({"synced_at": now, "error": ""} if reached_cluster else {}))


def record_failure(error: str) -> None:
    SyncState.objects.update(error=error)


def set_paused(paused: bool) -> None:
    SyncState.objects.update(paused=paused, stamp="")


def _send() -> None:
    try:
        current_app.send_task(SYNC_TASK, retry=False)
    except Exception as error:  # each transport fails in its own way, and none may undo a save
        log.warning("Could not queue a sync; the periodic pass will do it: %s", error)
