"""What a valid policy would do to this cluster that its author may not expect."""

from collections import Counter
from collections.abc import Iterator

from quotas.rules.amounts import ANY, UNKNOWN
from quotas.rules.layout import Layout
from quotas.rules.policy import suggestion
from quotas.rules.taints import desired_taints, spell

MAX_WARNINGS = 30


def warnings_about(old: Layout, new: Layout) -> list[str]:
    warnings = [*_new_taints(old, new), *_strange_models(new), *_ambiguous_namespaces(new)]
    rest = len(warnings) - MAX_WARNINGS
    return [*warnings[:MAX_WARNINGS], f"and {rest} more"] if rest > 0 else warnings


def _new_taints(old: Layout, new: Layout) -> Iterator[str]:
    reached: Counter[str] = Counter()
    for node in new.nodes.values():
        before, after = (desired_taints(layout.rulebook.policy, node.labels) for layout in (old, new))
        reached.update(spell(taint) for taint in after if taint not in before)
    for taint, nodes in reached.items():
        effect = "are evicted" if taint.endswith(":NoExecute") else "stay off"
        yield f"{nodes} node(s) get the taint {taint}; pods that do not tolerate it {effect}, device plugins included"


def _strange_models(layout: Layout) -> Iterator[str]:
    known = {model.name for model in layout.rulebook.policy.models}
    known |= {offer.model for node_class in set(layout.class_of.values()) for offer in node_class.offers.values()}
    users: dict[str, str] = {}
    for team, rows in layout.rulebook.limits.items():
        users |= dict.fromkeys(rows.keys() - known - users.keys() - {ANY, UNKNOWN}, team)
    for model, team in sorted(users.items())[: MAX_WARNINGS + 1]:
        yield f"teams[{team}]: model {model!r} is neither in the policy nor on a node{suggestion(model, sorted(known))}"


def _ambiguous_namespaces(layout: Layout) -> Iterator[str]:
    for namespace in sorted(layout.namespaces):
        if (ownership := layout.ownership(namespace)) and ownership.rivals:
            yield f"namespace {namespace} matches {' and '.join(ownership.rivals)}, so it counts as unassigned"
