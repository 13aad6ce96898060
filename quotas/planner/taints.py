"""Which taints a node should have. Taints that others set are never changed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from quotas.planner.demand import Node
from quotas.planner.guard import guarded_resources
from quotas.planner.operators import autoscaler_of
from quotas.planner.selectors import selects
from quotas.policy.spec import Policy

RawTaint = Mapping[str, Any]


@dataclass(frozen=True)
class TaintPlan:
    taints: list[RawTaint]  # the node's whole list
    owned: list[str]
    conflicts: list[str]


def spell(taint: RawTaint) -> str:
    """As kubectl writes it: key=value:effect."""
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def desired_taints(policy: Policy, node: Node) -> list[RawTaint]:
    """Those that the portal writes."""
    taints = policy_taints(policy, node)
    return [] if taints and autoscaler_of(node.labels) else taints


def policy_taints(policy: Policy, node: Node) -> list[RawTaint]:
    """The guard's have a resource's name, so the ExtendedResourceToleration plugin lets that resource's users on."""
    if policy.settings.mode == "observe":
        return []
    pools = [pool for pool in policy.pools if pool.taints and selects(pool.node_selector, node.labels)]
    taints: list[RawTaint] = list({taint: taint.as_document() for pool in pools for taint in pool.taints}.values())
    if policy.guard.resources and policy.guard.method != "filter":
        keys = guarded_resources(policy.guard, node) & node.allocatable.keys()
        keys -= {taint["key"] for taint in taints if taint["effect"] == "NoSchedule"}
        taints += [{"key": key, "value": "present", "effect": "NoSchedule"} for key in sorted(keys)]
    return taints


def plan_taints(desired: Iterable[RawTaint], present: Iterable[RawTaint], owned: Iterable[str]) -> TaintPlan:
    """A node has one taint for each key and effect, so ownership goes by that slot whatever its value has become."""
    owned_slots = {(text.rpartition(":")[0].partition("=")[0], text.rpartition(":")[2]) for text in owned}
    before = {(taint["key"], taint["effect"]): taint for taint in present}
    after = {slot: taint for slot, taint in before.items() if slot not in owned_slots}
    ours, conflicts = [], []
    for taint in desired:
        slot = (taint["key"], taint["effect"])
        if slot not in after:
            after[slot] = before[slot] if slot in before and spell(before[slot]) == spell(taint) else taint
            ours.append(spell(taint))
        elif spell(after[slot]) != spell(taint):
            conflicts.append(f"{spell(taint)} clashes with {spell(after[slot])}")
    return TaintPlan([after[slot] for slot in before | after if slot in after], sorted(ours), conflicts)
