"""Label selectors, and a pod's required node affinity."""

import re
from collections.abc import Mapping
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
