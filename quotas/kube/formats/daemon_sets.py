"""Which nodes a DaemonSet's pods go to."""

from collections.abc import Mapping
from typing import Any

import msgspec

from quotas.kube.formats.objects import PodSpec
from quotas.ledger.models.inventory import DaemonSet


def daemon_set_row(item: Mapping[str, Any]) -> DaemonSet:
    spec = msgspec.convert(item["spec"]["template"]["spec"], PodSpec)
    identity = {key: item["metadata"][key] for key in ("namespace", "name")}
    tolerations = [toleration.as_dict() for toleration in spec.tolerations or ()]
    return DaemonSet(**identity, node_terms=spec.node_terms(), tolerations=tolerations)
