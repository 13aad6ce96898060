"""Why a pod may not start.

The scheduler copies these texts into the pod's status, and writes again whenever one changes. So they name no node and
hold only numbers that stay put.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from quotas.rules.amounts import ANY, show


class Code(StrEnum):
    """In the order in which they best explain a pod that has several."""

    QUOTA_FULL = "quota_full"
    NOT_READY = "not_ready"
    UNKNOWN_NAMESPACE = "unknown_namespace"
    UNKNOWN_NODE = "unknown_node"
    NOT_BINDING = "not_binding"
    NOT_WAITING = "not_waiting"
    TOO_LARGE = "too_large"
    FORBIDDEN = "forbidden"
    POOL = "pool"
    NO_QUOTA = "no_quota"
    NO_TEAM = "no_team"
    NO_RESOURCE = "no_resource"

    @property
    def permanent(self) -> bool:
        """Waiting will not help; only a change to the policy or the pod will."""
        return self in (Code.TOO_LARGE, Code.FORBIDDEN, Code.POOL, Code.NO_QUOTA, Code.NO_TEAM)


@dataclass(frozen=True)
class Refusal:
    code: Code
    text: str
    team: str = ""
    model: str = ""
    limit: int = 0
    requested: int = 0

    @classmethod
    def by_limit(cls, team: str, model: str, limit: int, requested: int) -> Self:
        quota = f"team {team}: {'any-model' if model == ANY else model} quota of {show(limit)}"
        if limit == 0:
            code, text = Code.FORBIDDEN, f"{quota} forbids it"
        elif requested > limit:
            code, text = Code.TOO_LARGE, f"{quota} can never hold {show(requested)}"
        else:
            code, text = Code.QUOTA_FULL, f"{quota} has no room for {show(requested)} more"
        return cls(code, text, team, model, limit, requested)

    @classmethod
    def no_quota(cls, team: str, model: str) -> Self:
        return cls(Code.NO_QUOTA, f"team {team}: no quota for {model}", team, model)

    @classmethod
    def pool(cls, name: str) -> Self:
        return cls(Code.POOL, f"pool {name}: kept for other teams")

    @classmethod
    def no_team(cls, namespace: str) -> Self:
        return cls(Code.NO_TEAM, f"gpuquota: namespace {namespace} belongs to no team and may not use GPUs")


NOT_READY = Refusal(Code.NOT_READY, "gpuquota: still reading the cluster's pods")
UNKNOWN_NAMESPACE = Refusal(Code.UNKNOWN_NAMESPACE, "gpuquota: has not seen this namespace yet")
UNKNOWN_NODE = Refusal(Code.UNKNOWN_NODE, "gpuquota: has not seen the node yet")
NO_RESOURCE = Refusal(Code.NO_RESOURCE, "gpuquota: has not seen the requested GPUs on the node")
NOT_BINDING = Refusal(Code.NOT_BINDING, "gpuquota: the pod held quota without binding and goes to the back of the line")
NOT_WAITING = Refusal(Code.NOT_WAITING, "gpuquota: the pod is already bound or gone")

_OUR_TEXT = re.compile(r"\b(?:team \S+|pool \S+|gpuquota): ")


def main_refusal(refusals: Iterable[Refusal]) -> Refusal:
    order = list(Code)
    return min(refusals, key=lambda refusal: (order.index(refusal.code), refusal.text))


def quotes_us(scheduler_message: str) -> bool:
    return _OUR_TEXT.search(scheduler_message) is not None
