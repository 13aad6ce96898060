"""Label selectors, and a pod's required node affinity."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

NODE_NAME = "metadata.name/"  # not a valid label key, so it cannot clash with one

NodeTerms = list[list[list[Any]]]
"""Alternatives, each a list of [key, operator, values] that must all hold. No alternative at all means any node."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")  # int() would also take 1_000


def selects(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    """An empty selector selects nothing, so that a missing one never claims everything."""
    return bool(selector) and all(labels.get(key) == value for key, value in selector.items())


def terms_allow(terms: NodeTerms, name: str, labels: Mapping[str, str]) -> bool:
    return not terms or any(
        all(_holds(name if key == NODE_NAME else labels.get(key), operator, values) for key, operator, values in term)
        for term in terms
    )


def _holds(value: str | None, operator: str, values: list[str]) -> bool:
    match operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" if value and values and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(values[0]):
            difference = int(value) - int(values[0])
            return difference > 0 if operator == "Gt" else difference < 0
    return False


class LabelIndex:
    """Answers as `terms_allow` does, for many nodes at once. Hundreds of terms would take seconds node by node."""

    def __init__(self, keys: Sequence[str], nodes: Sequence[Sequence[str | None]]) -> None:
        """Each node is given as its value for each key. No node has any other key that the terms name."""
        self._all = frozenset(range(len(nodes)))
        self._labels = {key: _Label([node[column] for node in nodes]) for column, key in enumerate(keys)}

    def allowed(self, terms: NodeTerms) -> list[int]:
        """The nodes' positions, in order."""
        found: set[int] = set()
        for term in terms or [[]]:
            left = self._all
            for key, operator, values in term:
                named = self._labels.get(key, _NO_LABEL).named_by(operator, values)
                left = left - named if operator in ("NotIn", "DoesNotExist") else left & named
            found |= left
        return sorted(found)


class _Label:
    def __init__(self, values: Sequence[str | None]) -> None:
        self._having = {node for node, value in enumerate(values) if value is not None}
        self._by_value: dict[str, list[int]] = defaultdict(list)
        for node in self._having:
            self._by_value[str(values[node])].append(node)

    def named_by(self, operator: str, values: list[str]) -> set[int]:
        """The nodes that a requirement asks for, or with NotIn and DoesNotExist those that it rules out."""
        match operator:
            case "In" | "NotIn":
                return {node for value in set(values) for node in self._by_value.get(value, ())}
            case "Exists" | "DoesNotExist":
                return self._having
            case "Gt" | "Lt" if values and _INTEGER.fullmatch(values[0]):
                (numbers, nodes), bound = self._by_number, int(values[0])
                above, below = bisect_right(numbers, bound), bisect_left(numbers, bound)
                return set(nodes[above:] if operator == "Gt" else nodes[:below])
        return set()

    @cached_property
    def _by_number(self) -> tuple[list[int], list[int]]:
        numbered = ((int(value), nodes) for value, nodes in self._by_value.items() if _INTEGER.fullmatch(value))
        pairs = sorted((number, node) for number, nodes in numbered for node in nodes)
        return [number for number, _ in pairs], [node for _, node in pairs]


_NO_LABEL = _Label(())
