"""Would this fit? Takes no hold."""

import re
from dataclasses import dataclass
from fractions import Fraction

from django.core.exceptions import ValidationError

from quotas.access.rules import Viewer
from quotas.access.services import visible_team
from quotas.kube.formats.manifests import InvalidManifestError, read_manifest
from quotas.ledger import state
from quotas.ledger.models.workloads import Workload
from quotas.planner.amounts import ANY, GPU
from quotas.planner.fit import Option, best_first, pods_that_start
from quotas.planner.policy_index import UNASSIGNED
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import suggestion
from quotas.workloads.room import Room

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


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
    try:
        manifest = read_manifest(text)
    except InvalidManifestError as error:
        raise ValidationError({"manifest": str(error)}) from None
    snapshot = state.current_snapshot()
    if manifest.namespace:
        if not NAMESPACE.fullmatch(manifest.namespace):  # first, since the snapshot remembers what it is asked
            rule = "up to 63 lower-case letters, digits and '-'"
            raise ValidationError({"manifest": f"{manifest.namespace[:80]!r} is not a namespace's name: {rule}."})
        team = snapshot.team_of(manifest.namespace)
        if team == UNASSIGNED or not viewer.sees(team):
            raise ValidationError({"manifest": f"No team of yours owns the namespace {manifest.namespace[:80]}."})
    elif not team:
        raise ValidationError({"team": "The manifest names no namespace, so choose a team."})
    visible_team(viewer, snapshot.policy_index, team)
    if not (requests := snapshot.policy_index.gpu_requests(manifest.requests)):
        raise ValidationError({"manifest": "It asks for no GPUs, so no quota applies."})
    # Where GPU nodes carry a taint named after the resource, an admission plugin adds its toleration.
    tolerations = [*manifest.tolerations, *({"key": resource, "operator": "Exists"} for resource in requests)]
    usage = state.read_usage(snapshot.policy_index.chain(team))
    options = Room(snapshot).options(usage, team, requests, manifest.node_terms, tolerations=tolerations)
    return _fit(snapshot, team, manifest.pods, options)


def _fit(snapshot: Snapshot, team: str, pods: int, options: list[Option]) -> Fit:
    policy_index = snapshot.policy_index
    queued = Workload.objects.in_queue().filter(team__in=policy_index.subtree(policy_index.chain(team)[-1]))
    return Fit(team, pods, pods_that_start(options, pods), options, queued.count(), policy_index.observes(team))
