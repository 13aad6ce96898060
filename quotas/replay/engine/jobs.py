"""What a replay is given, and what it records. Times are in seconds from its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from quotas.planner.demand import Node

MAX_JOBS = 500_000

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class SimulationError(Exception):
    """The input cannot be replayed."""


class Pods(NamedTuple):
    """Pods of one job that are alike. A trace gives `gpus` and `model`, and history gives the rest."""

    copies: int = 1
    gpus: int = 0  # whole ones, of whichever resource a node has
    model: str = ""
    requests: tuple[tuple[str, int], ...] = ()
    cpu: int = 0
    memory: int = 0
    terms: str = "[]"  # node terms as JSON, which can be hashed


class Job(NamedTuple):
    """One pod, or a gang."""

    owner: str  # a namespace or, in a trace, a team
    arrival: float
    duration: float
    pods: tuple[Pods, ...]
    priority: int = 0
    priority_class: str = ""
    owner_kind: str = ""
    kinds_above: tuple[str, ...] = ()  # of its owner's owners


@dataclass(frozen=True)
class Scenario:
    """Jobs, and the cluster that they come to."""

    jobs: Sequence[Job]
    nodes: Sequence[Node]
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    names_teams: bool = False
    began_at: datetime | None = None
    notes: Sequence[str] = ()


class Stretch(NamedTuple):
    """A job waited, and then ran until it finished or was evicted."""

    job: int
    team: str
    amount: int
    queued: float
    started: float
    ended: float
    evicted: bool


class Rejection(NamedTuple):
    """A job that could not start even on an empty cluster."""

    team: str
    cause: str


@dataclass
class Record:
    capacity: int
    stretches: list[Stretch] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


def moment(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)
