"""What each pod's GPUs do, from the NVIDIA and AMD exporters. No query holds text that a user wrote."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import requests
from django.conf import settings

from quotas.common.locks import exclusive
from quotas.idle import services as idle
from quotas.ledger import state
from quotas.load.prometheus import QueryError, evaluate

log = logging.getLogger(__name__)

READ_TIMEOUT = 20.0
OVERLAP = timedelta(seconds=5)  # a sample can be stored a little after its time

POD_LABELS = ("exported_namespace", "exported_pod", "namespace", "pod")
DEVICE_LABELS = ("UUID", "gpu", "GPU_I_ID", "serial_number", "gpu_id", "gpu_partition_id")


class Source(NamedTuple):
    selector: str
    to_percent: int = 1
    proves_idle: bool = True


SOURCES = (
    Source('DCGM_FI_DEV_GPU_UTIL{GPU_I_ID=""}'),  # on a MIG slice it is absent, or always 0
    Source("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 100),
    Source('gpu_gfx_activity{gpu_partition_id!~"[1-9].*"}'),  # AMD measures it on partition 0 alone
    Source('amd_gpu_gfx_activity{gpu_partition_id!~"[1-9].*"}'),
    # Video work does not show in the others.
    Source("DCGM_FI_DEV_ENC_UTIL", proves_idle=False),
    Source("DCGM_FI_DEV_DEC_UTIL", proves_idle=False),
)


def find_idle() -> None:
    if not settings.PROMETHEUS_URL:
        return
    with exclusive("idle"):
        now = state.now()
        elapsed = idle.time_since_reading(now)
        try:
            activity = _read((elapsed or timedelta(0)) + OVERLAP)
        except QueryError as error:
            log.warning("Could not read GPU activity: %s", error)
            idle.record_failure(str(error))
            return
        idle.record(activity, now, elapsed)
        idle.warn_teams(now)


def _read(window: timedelta) -> dict[tuple[str, str], dict[str, float]]:
    pods: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    with requests.Session() as session:
        for source in SOURCES:
            for labels, value in evaluate(session, _query(source.selector, window), READ_TIMEOUT):
                devices, device = pods[_pod_of(labels)], "/".join(labels.get(name, "") for name in DEVICE_LABELS)
                if source.proves_idle or device in devices:
                    devices[device] = max(devices.get(device, 0), value * source.to_percent)
    return pods


def _query(selector: str, window: timedelta) -> str:
    """The peak of each device that has a value now. The comparison also drops NaN."""
    peak = f"max_over_time({selector}[{math.ceil(window.total_seconds())}s]) or {selector}"
    return f"max by ({', '.join(POD_LABELS + DEVICE_LABELS)}) (({peak}) and {selector} >= 0)"


def _pod_of(labels: Mapping[str, str]) -> tuple[str, str]:
    """Unless Prometheus honours the exporter's labels, `pod` is the exporter's own pod."""
    namespace, pod = (labels.get(f"exported_{name}") or labels.get(name, "") for name in ("namespace", "pod"))
    return namespace, pod
