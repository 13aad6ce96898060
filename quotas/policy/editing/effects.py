"""What a change to the policy does to the cluster, read from the ledger before and after it."""

from dataclasses import dataclass, field

from django.db.models import F, Q

from quotas.access.rules import Viewer
from quotas.ledger.models.inventory import DaemonSet, Node
from quotas.ledger.models.workloads import Tally, Workload
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.planner.turns import DUE
from quotas.policy.editing import rules as effects
from quotas.policy.editing.rules import Daemon, Excess, Move, TaintChange


@dataclass(frozen=True)
class StartingPod:
    team: str
    namespace: str
    name: str


@dataclass(frozen=True)
class Effects:
    over: list[Excess] = field(default_factory=list)
    starting: list[StartingPod] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    taints: list[TaintChange] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.over or self.starting or self.moves or self.taints)

    @property
    def evicts(self) -> bool:
        return any(change.evicts for change in self.taints)

    def seen_by(self, viewer: Viewer) -> "Effects":
        if viewer.sees_all:
            return self
        return Effects(
            [excess for excess in self.over if viewer.sees(excess.team)],
            [pod for pod in self.starting if viewer.sees(pod.team)],
        )


class Baseline:
    """Made under the ledger's lock before the change, and asked after it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._over = set(read_excesses(snapshot.policy_index))
        self._starting = set(_starting())

    def effects_of(self, snapshot: Snapshot) -> Effects:
        return Effects(
            [excess for excess in read_excesses(snapshot.policy_index) if excess not in self._over],
            [pod for pod in _starting() if pod not in self._starting],
            list(effects.moves(self._snapshot, snapshot)),
            read_taint_changes(self._snapshot, snapshot),
        )


def read_excesses(policy_index: PolicyIndex) -> list[Excess]:
    rows = Tally.objects.values_list("team", "model", F("running") + F("held"))
    return list(effects.excesses(policy_index, {(team, model): used for team, model, used in rows if used}))


def _starting() -> list[StartingPod]:
    turns = Workload.objects.filter(Q(reserved_for__in=DUE) | Q(ready_at__isnull=False)).order_by(
        "demoted", "-priority", "queued_at", "id"
    )
    return [StartingPod(*row) for row in turns.values_list("team", "namespace", "name")]


def read_taint_changes(old: Snapshot, new: Snapshot) -> list[TaintChange]:
    if not effects.tainting_differs(old, new):
        return []
    present = dict(Node.objects.exclude(taints=[]).values_list("name", "taints"))
    rows = DaemonSet.objects.order_by("namespace", "name")
    daemons = [Daemon(f"{row.namespace}/{row.name}", row.node_terms, row.tolerations) for row in rows]
    return effects.taint_changes(old, new, present, daemons)
