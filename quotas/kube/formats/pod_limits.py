"""Limits on a pod that comes in a call. Whoever refuses a pod for one of them must keep it from starting.

The watcher's pods come from the API server itself, and must be counted whatever they hold, so it refuses none.
"""

import msgspec

from quotas.kube.formats.objects import PodObject
from quotas.planner.devices import MAX_CLAIMS

MAX_COMMAS = 3 * 2**20  # between values or within a text, each takes a byte of the 3 MiB that a stored pod may have
MAX_CONTAINERS = 50_000
MAX_QUANTITIES = 80_000
MAX_LABELS = 400_000

_DECODER = msgspec.json.Decoder(PodObject)


class PodTooLargeError(ValueError):
    pass


def decode_pod(text: bytes) -> PodObject:
    """Raises msgspec's errors too."""
    _check("values, counted by their commas,", text.count(b","), MAX_COMMAS)
    pod = _DECODER.decode(text)
    spec = pod.spec
    _check("containers", len(spec.containers or ()) + len(spec.init_containers or ()), MAX_CONTAINERS)
    containers = (spec.containers or []) + (spec.init_containers or [])
    parts = filter(None, [spec.resources, *(container.resources for container in containers)])
    quantities = len(spec.overhead or ()) + sum(len(part.requests or ()) + len(part.limits or ()) for part in parts)
    _check("requests and limits", quantities, MAX_QUANTITIES)
    _check("labels", len(pod.metadata.labels or ()), MAX_LABELS)
    made = (pod.status and pod.status.resource_claim_statuses) or ()
    _check("resource claims", max(len(spec.resource_claims or ()), len(made)), MAX_CLAIMS)
    return pod


def _check(what: str, count: int, most: int) -> None:
    if count > most:
        raise PodTooLargeError(f"{count:,} {what} are more than the limit of {most:,}")
