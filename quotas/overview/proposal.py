"""A first policy, made from what a cluster has and uses now."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from quotas.planner.amounts import ANY, GPU
from quotas.policy.spec import Policy, parse_policy

_CHIP = re.compile(r"(?<![a-z0-9])[a-z]{1,3}\d{1,4}[a-z]{0,2}(?![a-z0-9])")


def propose(current: Policy, products: Collection[str], use: Mapping[str, int]) -> Policy:
    """A short name for each product, and a team for each namespace with a limit at its present use.

    A first policy observes, so that applying it stops nobody's work.
    """
    taken = {team.name.lower() for team in current.teams}
    patch: dict[str, Any] = {
        "models": [{"name": name, "products": [product]} for product, name in _short_names(current, products).items()],
        "teams": [
            {"name": name, "namespaces": [name], "quotas": [{"model": ANY, "limit": max(1, -(-amount // GPU))}]}
            for name, amount in sorted(use.items())
            if name not in taken
        ],
    }
    if patch["teams"] and not current.teams:
        patch["settings"] = {"mode": "observe"}
    return parse_policy({section: items for section, items in patch.items() if items})


def _short_names(current: Policy, products: Collection[str]) -> dict[str, str]:
    """A product that a quota names keeps its name, and so does one whose short name is not its alone."""
    in_quotas = {row.model for team in current.teams for row in team.quotas}
    chips = {p: found[0] for p in sorted(set(products) - in_quotas) if (found := _CHIP.search(p.lower()))}
    uses = Counter([*chips.values(), *(model.name.lower() for model in current.models)])
    return {product: chip for product, chip in chips.items() if uses[chip] == 1}
