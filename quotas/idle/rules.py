"""Which of a pod's GPUs do no work, and for how long. Only time that was measured counts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from quotas.planner.amounts import GPU

MAX_GAP = timedelta(minutes=3)  # between two readings; nothing is known of a longer time

_ONE_DEVICE_EACH = re.compile(r"nvidia\.com/(gpu|mig-.+)|amd\.com/.+")

Activity = Mapping[str, float]
"""For each device of a pod that has a value, its highest percentage since the last reading."""


class Quiet(NamedTuple):
    """A device that has done no work."""

    seconds: float = 0
    counted: bool = False  # it has lasted long enough to be idle
    measured: bool = True  # at the last reading


@dataclass(frozen=True)
class Step:
    devices: dict[str, Quiet]
    wasted: list[float]  # the seconds to add, for each idle device


def advance(before: Mapping[str, Quiet], activity: Activity, elapsed: float | None, below: int, needed: float) -> Step:
    """`elapsed` is None after a gap. A gap restarts a device's wait, and only pauses one that is idle already."""
    devices = {name: quiet._replace(measured=False) for name, quiet in before.items() if quiet.counted}
    wasted = []
    for name, percent in activity.items():
        last = before.get(name)
        if percent >= below:
            devices.pop(name, None)
        elif last and last.counted:
            wasted.append(elapsed if elapsed and last.measured else 0)
            devices[name] = Quiet(last.seconds + wasted[-1], True)
        else:
            seconds = last.seconds + elapsed if last and elapsed is not None else 0
            devices[name] = Quiet(seconds, seconds >= needed)
            wasted += [seconds] if seconds >= needed else []
    return Step(devices, wasted)


def warning_key(team: str, queued_at: datetime) -> str:
    return f"{team} {queued_at.astimezone(UTC).isoformat()}"


def device_count(requests: Mapping[str, int], amount: int, reported: int) -> int:
    """A device with no metrics keeps its share of the pod, so that the share is never taken for idle."""
    asked = sum(units for name, units in requests.items() if _ONE_DEVICE_EACH.fullmatch(name))
    return max(asked, math.ceil(amount / GPU), reported, 1)
