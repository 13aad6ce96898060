"""Free GPUs node by node, and what they and the quotas mean for a pod."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from quotas.ledger.capacity import capacity_by_node, free_by_node
from quotas.ledger.planning.mirror import taints_by_node
from quotas.planner.amounts import Amounts
from quotas.planner.demand import Requests
from quotas.planner.fit import NodeState, NodeStates, Option, best_first, option_on
from quotas.planner.selectors import NodeTerms
from quotas.planner.snapshot import Snapshot
from quotas.planner.taints import RawTaint
from quotas.planner.tolerations import Toleration, is_condition, keeps_off
from quotas.planner.usage import Usage


class Room:
    """Read once, however many pods a page explains."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._nodes: dict[str, list[tuple[str, NodeStates]]] = {}

    def options(
        self,
        usage: Usage,
        team: str,
        requests: Requests,
        terms: NodeTerms,
        *,
        reserved: Amounts | None = None,
        protected: bool = False,
        tolerations: Sequence[Toleration] | None = None,
    ) -> list[Option]:
        """Where the pod's tolerations are not known, only Kubernetes' own taints count against it."""
        snapshot, requests = self._snapshot, self._snapshot.policy_index.gpu_requests(requests)
        options = (
            option_on(
                snapshot.policy_index,
                usage,
                team,
                requests,
                snapshot.class_of[example],
                nodes,
                reserved or {},
                protected,
            )
            for example, nodes in self._usable(terms, tolerations)
        )
        return best_first(filter(None, options))

    def _usable(self, terms: NodeTerms, tolerations: Sequence[Toleration] | None) -> list[tuple[str, NodeStates]]:
        key = repr((terms, tolerations))
        if key not in self._nodes:
            barred = {name for name, taints in self._taints.items() if _bar(taints, tolerations)}
            classes: dict[object, tuple[str, NodeStates]] = {}
            for names in self._snapshot.matching(terms):
                _, states = classes.setdefault(self._snapshot.class_of[names[0]], (names[0], Counter()))
                states.update(self._states[name] for name in names if name in self._states and name not in barred)
            self._nodes[key] = list(classes.values())
        return self._nodes[key]

    @cached_property
    def _states(self) -> dict[str, NodeState]:
        capacity = capacity_by_node()
        return {
            node: NodeState(tuple(capacity[node].items()), tuple(free.items()))
            for node, free in free_by_node(capacity).items()
        }

    @cached_property
    def _taints(self) -> dict[str, list[RawTaint]]:
        return taints_by_node()


def _bar(taints: list[RawTaint], tolerations: Sequence[Toleration] | None) -> bool:
    if tolerations is None:
        return any(keeps_off(taint, ()) for taint in taints if is_condition(taint))
    return any(keeps_off(taint, tolerations) for taint in taints)
