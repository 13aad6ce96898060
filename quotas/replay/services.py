"""Asking for a replay, and the record of its run."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery import current_app
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.http import Http404

from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.common.errors import ConflictError
from quotas.ledger import state
from quotas.policy.spec import Policy
from quotas.replay.models import RunState, Simulation

log = logging.getLogger(__name__)

SIMULATE_TASK = "gpuquota.simulate"
MAX_PENDING = 5
MAX_KEPT = 50
SILENCE = timedelta(seconds=90)  # after which a run counts as dead

_PENDING = (RunState.QUEUED, RunState.RUNNING)


@transaction.atomic
def ask(
    viewer: Viewer,
    proposal: str,
    present: Policy,
    proposed: Policy,
    *,
    period: tuple[datetime, datetime] | None = None,
    trace_name: str = "",
    trace: bytes = b"",
    node_shapes: Sequence[str] = (),
    resume: bool = False,
) -> Simulation:
    access.require_overview(viewer)
    _require_room()
    now, (since, until) = state.now(), period or (None, None)
    row = Simulation.objects.create(
        requester=viewer.login,
        created_at=now,
        moved_at=now,
        proposal=proposal,
        present=present.as_document(),
        proposed=proposed.as_document(),
        since=since,
        until=until,
        trace_name=trace_name,
        trace=trace,
        node_shapes=list(node_shapes),
        resume=resume,
    )
    oldest = Simulation.objects.exclude(state__in=_PENDING).order_by("-id").values_list("id", flat=True)[MAX_KEPT:]
    Simulation.objects.filter(id__in=list(oldest)).only("id").delete()
    transaction.on_commit(partial(_send, row.id))
    return row


@transaction.atomic
def retry(viewer: Viewer, number: int) -> None:
    now, row = state.now(), _own(viewer, number)
    if row.filter(state=RunState.FAILED).exists():
        _require_room()
    stuck = Q(state__in=[RunState.QUEUED, RunState.FAILED]) | Q(state=RunState.RUNNING, moved_at__lt=now - SILENCE)
    if not row.filter(stuck).update(state=RunState.QUEUED, moved_at=now, progress=0, error=""):
        raise ConflictError("This replay is running or has finished.")
    transaction.on_commit(partial(_send, number))


def delete(viewer: Viewer, number: int) -> None:
    """A run stops when it next reports."""
    _own(viewer, number).only("id").delete()


def may_change(viewer: Viewer, requester: str) -> bool:
    return viewer.administers or viewer.login == requester


def queued() -> list[int]:
    return list(Simulation.objects.filter(state=RunState.QUEUED).order_by("id").values_list("id", flat=True))


def begin(number: int) -> Simulation | None:
    """None if another worker has it, or it is gone."""
    row = Simulation.objects.filter(id=number)
    changes = {"state": RunState.RUNNING, "attempt": F("attempt") + 1, "moved_at": state.now(), "error": ""}
    return row.first() if row.filter(state=RunState.QUEUED).update(**changes) else None


def report(run: Simulation, progress: float) -> bool:
    """Is it still wanted?"""
    return _update(run, progress=progress)


def finish(run: Simulation, result: dict[str, Any]) -> None:
    _update(run, state=RunState.DONE, progress=1, result=result, trace=b"")


def fail(run: Simulation, error: str) -> None:
    _update(run, state=RunState.FAILED, error=error)


def _update(run: Simulation, **changes: Any) -> bool:
    ours = Simulation.objects.filter(id=run.id, attempt=run.attempt, state=RunState.RUNNING)
    return bool(ours.update(moved_at=state.now(), **changes))


def _own(viewer: Viewer, number: int) -> QuerySet[Simulation]:
    access.require_overview(viewer)
    row = Simulation.objects.filter(id=number)
    if (requester := row.values_list("requester", flat=True).first()) is None:
        raise Http404("There is no such replay.")
    access.require(may_change(viewer, requester), "an administrator, or whoever asked for the replay,")
    return row


def _require_room() -> None:
    if Simulation.objects.filter(state__in=_PENDING).count() >= MAX_PENDING:
        raise ConflictError(f"{MAX_PENDING} replays are under way. Wait for one to finish, or delete one.")


def _send(number: int) -> None:
    """The periodic pass picks up what the broker loses."""
    try:
        current_app.send_task(SIMULATE_TASK, retry=False)
    except Exception as error:  # each transport fails in its own way
        log.warning("Could not queue replay %s: %s", number, error)
        Simulation.objects.filter(id=number, state=RunState.QUEUED).update(error="The broker did not take it.")
