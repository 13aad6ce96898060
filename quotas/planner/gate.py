"""What a pod at the gate could be given, before any scheduler has offered it a node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from quotas.planner.admission import Verdict, check_quota, demand_on, team_demand_on
from quotas.planner.amounts import ANY, UNKNOWN, Amounts, distinct, widest
from quotas.planner.demand import Requests
from quotas.planner.policy_index import is_pattern
from quotas.planner.refusals import Code, Refusal
from quotas.planner.selectors import NodeTerms, selects, terms_allow
from quotas.planner.snapshot import NodeClass, Offer, Snapshot
from quotas.planner.usage import Usage

GATE = "gpuquota.io/quota"

Expression = dict[str, object]
"""One of a node affinity's `matchExpressions`."""


@dataclass(frozen=True)
class Affinity:
    always: list[Expression]
    one_of: list[list[Expression]]  # a pod that has terms of its own cannot be given further ones


def judge(
    snapshot: Snapshot,
    usage: Usage,
    namespace: str,
    requests: Requests,
    terms: NodeTerms,
    reserved: Amounts,
    protected: bool = False,
) -> Verdict:
    """`passed` names models here. Room on the nodes plays no part, since an autoscaler may make it."""
    policy_index, team = snapshot.policy_index, snapshot.team_of(namespace)
    requests = policy_index.gpu_requests(requests)
    if not requests or policy_index.observes(team):
        return Verdict(passed=[ANY], options=[{}])
    verdict = Verdict()
    for demand in demands(snapshot, team, namespace, requests, terms):
        refusal = (
            demand
            if isinstance(demand, Refusal)
            else check_quota(policy_index, usage, team, demand, {}, reserved, protected)
        )
        if isinstance(demand, dict):
            verdict.options = distinct([*verdict.options, demand])
        if refusal:
            verdict.refused.append((refusal, []))
        elif isinstance(demand, dict):
            verdict.passed, verdict.needs = [*verdict.passed, *(demand or [ANY])], widest([verdict.needs, demand])
    return verdict


def demands(
    snapshot: Snapshot, team: str, namespace: str, requests: Requests, terms: NodeTerms
) -> list[Amounts | Refusal]:
    """On the nodes that it selects, and on those that may come. With no namespace, the team is taken as given."""

    def on(classes: Iterable[NodeClass]) -> list[Amounts | Refusal]:
        price = partial(demand_on, snapshot, namespace) if namespace else partial(team_demand_on, policy_index, team)
        found = (price(requests, node_class) for node_class in classes)
        return [demand for demand in found if not isinstance(demand, Refusal) or demand.code != Code.NO_RESOURCE]

    def imagined(model: str) -> NodeClass:
        resources = {name: snapshot.policy_index.resource(name) for name in requests}
        return NodeClass(
            {name: Offer(model, r.gpus_per_unit if r else Fraction(1)) for name, r in resources.items()}, ()
        )

    policy_index = snapshot.policy_index
    present = on({snapshot.class_of[names[0]] for names in snapshot.matching(terms)})
    selectors = {model.name: model.node_selector for model in policy_index.policy.models}
    absent = (selectors.keys() | policy_index.limits.get(team, {}).keys()) - snapshot.models_on_nodes
    # A model with no node is on offer if its nodes can be asked for by label, or if there is nothing else.
    to_come = [
        m
        for m in sorted(absent - {ANY})
        if _may_select(terms, selectors.get(m, {})) and (selectors.get(m) or not present)
    ]
    if present:
        return present + on(map(imagined, to_come))
    # The pod may select a zone or a node group that is scaled to zero, of a model that has nodes elsewhere.
    labels = _labels_of_models(snapshot, requests, set())
    elsewhere = [m for m in snapshot.models_on_nodes if any(_may_select(terms, said) for said in labels.get(m, ()))]
    return on(map(imagined, [*to_come, *sorted(elsewhere), UNKNOWN]))


def _may_select(terms: NodeTerms, selector: Mapping[str, str]) -> bool:
    known = [[requirement for requirement in term if requirement[0] in selector] for term in terms]
    return terms_allow(known, "", selector)


def affinity_for(snapshot: Snapshot, team: str, requests: Requests) -> Affinity:
    """The models and pools that the team may ever use, as far as labels can say it."""
    policy_index = snapshot.policy_index
    closed = (pool.node_selector for pool in policy_index.policy.pools if not policy_index.may_use(team, pool))
    avoided = [selector for selector in closed if len(selector) == 1]
    rows = [policy_index.limits[name] for name in policy_index.chain(team) if policy_index.limits.get(name)]
    labels = _labels_of_models(snapshot, requests, {model for row in rows for model in row} - {ANY})
    allowed = [choices for model, choices in labels.items() if policy_index.allows(team, model)]
    if all(ANY in row for row in rows) or not allowed or not all(allowed):
        forbidden = (choices for model, choices in labels.items() if not policy_index.allows(team, model))
        avoided += [selector for choices in forbidden for selector in choices if len(selector) == 1]
        return Affinity(_expressions("NotIn", avoided), [])
    selectors = [selector for choices in allowed for selector in choices]
    one_of = [[item] for item in _expressions("In", [selector for selector in selectors if len(selector) == 1])]
    one_of += [_expressions("In", [selector]) for selector in selectors if len(selector) > 1]
    always = _expressions("NotIn", avoided)
    return Affinity(always + one_of[0], []) if len(one_of) == 1 else Affinity(always, one_of)


def _labels_of_models(snapshot: Snapshot, requests: Requests, in_quotas: set[str]) -> dict[str, list[dict[str, str]]]:
    """The label sets that make a node each model. A model has none if labels cannot say it."""
    policy_index = snapshot.policy_index
    resource, name = next(((found, name) for name in requests if (found := policy_index.resource(name))), (None, ""))
    keys = resource.model_labels if resource else ()
    stated = {model.name: model for model in policy_index.policy.models}
    labels: dict[str, list[dict[str, str]]] = {model: [] for model in stated.keys() | in_quotas}
    unsaid = set()
    for names in snapshot.matching([*([[key, "Exists", []]] for key in keys), []]):
        node = snapshot.nodes[names[0]]
        if offer := snapshot.class_of[node.name].offers.get(name):
            key = next((key for key in keys if node.labels.get(key)), None)
            if offer.model in stated and selects(stated[offer.model].node_selector, node.labels):
                continue
            labels.setdefault(offer.model, []).extend([{key: node.labels[key]}] if key else [])
            unsaid |= set() if key else {offer.model}
    for model, choices in labels.items():
        if model in stated and stated[model].node_selector:
            choices.append(stated[model].node_selector)
        elif not choices and keys and model in stated and not any(map(is_pattern, stated[model].products)):
            choices += [{keys[0]: product} for product in stated[model].products]
    return labels | {model: [] for model in unsaid}


def _expressions(operator: str, selectors: list[dict[str, str]]) -> list[Expression]:
    values: dict[str, set[str]] = defaultdict(set)
    for selector in selectors:
        for key, value in selector.items():
            values[key].add(value)
    return [{"key": key, "operator": operator, "values": sorted(values[key])} for key in sorted(values)]
