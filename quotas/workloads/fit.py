"""Would this fit? Takes no hold."""

from dataclasses import dataclass
from fractions import Fraction

from django.core.exceptions import ValidationError

from quotas.access.rules import Viewer
from quotas.access.services import visible_team
from quotas.ledger import state
from quotas.ledger.models.workloads import Workload
from quotas.planner.amounts import ANY, GPU
from quotas.planner.fit import Option, best_first, pods_that_start
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import suggestion
from quotas.workloads.room import Room
from quotas.workloads.submitted import read_submission


@dataclass(frozen=True)
class Fit:
    team: str
    pods: int
    starting: int  # how many of them could start now
    options: list[Option]
    line_length: int  # pods that already wait for quota in the team's tree
    observed: bool  # the team's quota is not enforced

    @property
    def verdict(self) -> str:
        if self.starting:
            return "yes" if self.starting == self.pods else "partly"
        return "later" if any(option.possible for option in self.options) else "never"


def fit_count(viewer: Viewer, team: str, model: str, amount: int, pods: int = 1) -> Fit:
    """`amount` is for each pod."""
    snapshot = state.current_snapshot()
    visible_team(viewer, snapshot.policy_index, team)
    if model != ANY and model not in (known := sorted(snapshot.models())):
        raise ValidationError({"model": f"There is no model {model[:80]!r}{suggestion(model, known) or '.'}"})
    offers = {
        (name, offer) for kind in snapshot.classes for name, offer in kind.offers.items() if model in (ANY, offer.model)
    }
    units = {(name, Fraction(amount, GPU) / offer.gpus_per_unit) for name, offer in offers}
    shapes = [{name: int(count)} for name, count in sorted(units) if count.denominator == 1]
    if offers and not shapes:
        raise ValidationError({"gpus": "The nodes do not offer this model in such a share. Try a manifest."})
    room, usage = Room(snapshot), state.read_usage(snapshot.policy_index.chain(team))
    options = (option for requests in shapes for option in room.options(usage, team, requests, []))
    asked = (option for option in options if model in (ANY, option.model) and option.needed == amount)
    return _fit(snapshot, team, pods, best_first(asked))


def fit_manifest(viewer: Viewer, text: str, team: str = "") -> Fit:
    """A namespace in the manifest decides the team."""
    snapshot = state.current_snapshot()
    first = read_submission(viewer, snapshot, text, team).objects[0]
    pod, usage = first.pods[0], state.read_usage(snapshot.policy_index.chain(first.team))
    options = Room(snapshot).options(usage, first.team, pod.requests, pod.node_terms, tolerations=pod.tolerations)
    return _fit(snapshot, first.team, len(first.pods), options)


def _fit(snapshot: Snapshot, team: str, pods: int, options: list[Option]) -> Fit:
    policy_index = snapshot.policy_index
    queued = Workload.objects.in_queue().filter(team__in=policy_index.subtree(policy_index.chain(team)[-1]))
    return Fit(team, pods, pods_that_start(options, pods), options, queued.count(), policy_index.observes(team))
