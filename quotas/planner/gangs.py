"""Pods that start all together or not at all."""

from typing import NamedTuple

from quotas.planner.amounts import GPU
from quotas.planner.refusals import Code, Refusal

MAX_SIZE = 10_000

SIZE_UNKNOWN = Refusal(Code.GANG, "gpuquota: has not read the size of the pod's gang yet")
IN_LINE = Refusal(Code.GANG, "gpuquota: the pod's gang is in the queue")
NODES_REFUSED = Refusal(
    Code.GANG, "gpuquota: the scheduler had no node for one pod of the gang, so the gang tries again in a while"
)


class Headcount(NamedTuple):
    present: int
    waiting: int  # for the gang, and not each for itself
    sized: int  # of those that wait
    size: int  # the largest that one of them gives

    def starters(self) -> int | Refusal:
        """How many of the waiting members bring the gang to its size."""
        size = self.size if self.size > 1 else 0
        if self.present < size:
            return incomplete(size)
        return SIZE_UNKNOWN if self.sized < self.waiting else max(0, size - self.present + self.waiting)


def incomplete(size: int) -> Refusal:
    return Refusal(Code.GANG, f"gpuquota: waits until all {size} GPU pods of its gang exist")


def for_gang(refusal: Refusal) -> Refusal:
    """From the planner's reason for all the members together."""
    gang = "this pod's gang (pods that must start together)"
    if refusal.code in (Code.NO_ROOM, Code.NO_NODES):
        return Refusal(Code.GANG, refusal.text)
    if refusal.requested and refusal.code != Code.FORBIDDEN:  # the text ends in the amount
        return Refusal(Code.GANG, f"{refusal.text} GPU{'' if refusal.requested == GPU else 's'}, the total for {gang}")
    return Refusal(Code.GANG, f"{refusal.text}, so {gang} cannot start")
