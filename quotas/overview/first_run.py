"""How far the portal is set up."""

import re
from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Count, Max, Q, Sum

from quotas.access.rules import Viewer
from quotas.access.services import require_overview
from quotas.common import yaml_text
from quotas.ledger import state
from quotas.ledger.models.workloads import State, Workload
from quotas.overview.proposal import propose
from quotas.overview.queries import capacity_by_model
from quotas.planner.amounts import UNKNOWN, by_model
from quotas.planner.policy_index import UNASSIGNED
from quotas.policy import document as policy_document
from quotas.policy.spec import MAX_ITEMS


@dataclass(frozen=True)
class FoundModel:
    model: str
    capacity: int
    named: bool  # by the policy, not by a node's label


@dataclass(frozen=True)
class FoundNamespace:
    namespace: str
    pods: int
    running: int


@dataclass(frozen=True)
class Checklist:
    listed: bool
    nodes: int
    models: list[FoundModel]
    teams: int
    unowned: list[FoundNamespace]  # with GPU pods and no team
    extender_url: str  # empty if this process was not told
    scheduler_called_at: datetime | None
    observing: bool
    would_refuse: int  # pods, ended ones included
    proposal: str  # a policy document, or empty when there is nothing to propose

    @property
    def all_owned(self) -> bool:
        return bool(self.teams) and not self.unowned

    @property
    def enforcing(self) -> bool:
        return bool(self.teams and self.scheduler_called_at) and not self.observing


def checklist(viewer: Viewer) -> Checklist:
    require_overview(viewer)
    ledger = state.read_ledger()
    snapshot = state.snapshot_at(ledger)
    policy = snapshot.policy_index.policy
    named = {model.name for model in policy.models}
    models = [FoundModel(name, amount, name in named) for name, amount in sorted(by_model(capacity_by_model()).items())]
    rows = Workload.objects.live().filter(team=UNASSIGNED).values_list("namespace").order_by("namespace")
    uses = rows.annotate(Count("id"), running=Sum("size", filter=Q(state=State.RUNNING), default=0))[:MAX_ITEMS]
    unowned = [FoundNamespace(namespace, pods, int(running)) for namespace, pods, running in uses]
    products = [found.model for found in models if not found.named and found.model != UNKNOWN]
    patch = propose(policy, products, {found.namespace: found.running for found in unowned})
    document = patch.model_dump(mode="json", by_alias=True, exclude_unset=True)
    facts = Workload.objects.aggregate(
        held=Max("renewed_at", filter=Q(renewals__gt=0)),  # the gate takes holds too
        refused=Max("refused_at"),
        would_refuse=Count("id", filter=Q(would_refuse__gt="")),
    )
    return Checklist(
        listed=bool(ledger.listed_resources),
        nodes=len(snapshot.nodes),
        models=models,
        teams=len(policy.teams),
        unowned=unowned,
        extender_url=re.sub(r"//.*@", "//", settings.EXTENDER_URL),
        scheduler_called_at=max(filter(None, (facts["held"], facts["refused"])), default=None),
        observing=policy.settings.mode == "observe",
        would_refuse=facts["would_refuse"],
        proposal=yaml_text.write(policy_document.HEADER | document) if document else "",
    )
