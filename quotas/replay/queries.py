"""Replays, for those who see every team."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.http import Http404

from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.ledger import state
from quotas.policy.patches import Change, difference
from quotas.policy.spec import parse_policy
from quotas.replay import services as simulations
from quotas.replay.models import RunState, Simulation
from quotas.replay.results import Comparison

PICKUP_TIME = timedelta(seconds=20)

Phase = Literal["queued", "behind", "no broker", "no worker", "running", "stopped", "done", "failed"]


@dataclass(frozen=True)
class Replay:
    row: Simulation
    phase: Phase
    may_change: bool

    @property
    def percent(self) -> int:
        return int(self.row.progress * 100)

    @property
    def is_stuck(self) -> bool:
        return self.phase in ("no broker", "no worker", "stopped", "failed")


def recent(viewer: Viewer) -> list[Replay]:
    access.require_overview(viewer)
    now = state.now()
    rows = Simulation.objects.defer("trace", "result", "present", "proposed", "proposal").order_by("-id")
    is_busy = _is_busy(now)
    return [_replay(viewer, row, now, is_busy) for row in rows]


def find(viewer: Viewer, number: int) -> Replay:
    access.require_overview(viewer)
    if not (row := Simulation.objects.defer("trace").filter(id=number).first()):
        raise Http404("There is no such replay.")
    now = state.now()
    return _replay(viewer, row, now, _is_busy(now))


def result_of(replay: Replay) -> Comparison | None:
    return Comparison.model_validate(replay.row.result) if replay.row.result else None


def changes_of(replay: Replay) -> list[Change]:
    """A stored policy leaves out settings that are all defaults, which would then each show as new."""
    policies = (parse_policy({"settings": {}} | policy) for policy in (replay.row.present, replay.row.proposed))
    return difference(*policies)


def _is_busy(now: datetime) -> bool:
    alive = Simulation.objects.filter(state=RunState.RUNNING, moved_at__gte=now - simulations.SILENCE)
    return alive.exists()


def _replay(viewer: Viewer, row: Simulation, now: datetime, is_busy: bool) -> Replay:
    return Replay(row, _phase(row, now - row.moved_at, is_busy), simulations.may_change(viewer, row.requester))


def _phase(row: Simulation, silent_for: timedelta, is_busy: bool) -> Phase:
    match row.state:
        case RunState.DONE:
            return "done"
        case RunState.FAILED:
            return "failed"
        case RunState.RUNNING:
            return "stopped" if silent_for > simulations.SILENCE else "running"
    if row.error:
        return "no broker"
    return "behind" if is_busy else "no worker" if silent_for > PICKUP_TIME else "queued"
