"""PodDisruptionBudgets, as far as reclaim reads them."""

from collections.abc import Mapping

import msgspec

from quotas.kube.formats.objects import Object
from quotas.kube.formats.wire import Requirement, Wire
from quotas.planner.selectors import terms_allow


class _Selector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []


class _Spec(Wire):
    selector: _Selector | None = None


class _Status(Wire):
    disruptions_allowed: int = 0


class DisruptionBudget(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def covers(self, labels: Mapping[str, str]) -> bool:
        """No selector covers no pod, and an empty one covers all."""
        if not (selector := self.spec.selector):
            return False
        term = [item.as_list(item.key) for item in selector.match_expressions]
        return selector.match_labels.items() <= labels.items() and terms_allow([term], "", labels)
