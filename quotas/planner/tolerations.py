"""Whether a taint keeps a pod off a node, by Kubernetes' own rule."""

from collections.abc import Iterable, Mapping

from quotas.planner.taints import RawTaint

Toleration = Mapping[str, str]


def keeps_off(taint: RawTaint, tolerations: Iterable[Toleration]) -> bool:
    return taint["effect"] != "PreferNoSchedule" and not any(_tolerates(item, taint) for item in tolerations)


def is_condition(taint: RawTaint) -> bool:
    """Kubernetes' own taints, which come and go with a node's health or a cordon."""
    return str(taint["key"]).startswith("node.kubernetes.io/")


def _tolerates(toleration: Toleration, taint: RawTaint) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == (taint.get("value") or ""))
    )
