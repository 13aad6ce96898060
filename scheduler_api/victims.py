"""The candidates of a call about preemption: nodes, each with the pods that would be evicted from it."""

import msgspec

from scheduler_api.arguments import IDENTIFIER, MAX_NODES, MAX_VICTIMS, Arguments, Name, count_one
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError


class _Uid(msgspec.Struct):
    uid: str


class _Victim(msgspec.Struct):
    """A whole pod, or with `nodeCacheCapable` only its UID."""

    metadata: _Uid | None = None
    UID: str = ""
    uid: str = ""

    def __post_init__(self) -> None:
        count_one("victims", MAX_VICTIMS)
        self.uid, self.UID = self.metadata.uid if self.metadata else self.UID or self.uid, ""
        if not IDENTIFIER.fullmatch(self.uid):
            raise ValueError("a victim's UID is missing or not valid")


class Victims(msgspec.Struct):
    """Under Go's names, or in lower camel case as early schedulers send them."""

    Pods: list[_Victim] | None = None
    pods: list[_Victim] | None = None
    NumPDBViolations: int = 0
    violations: int = msgspec.field(default=0, name="numPDBViolations")

    def __post_init__(self) -> None:
        count_one("nodes", MAX_NODES)
        self.pods, self.violations = self.Pods or self.pods, self.NumPDBViolations or self.violations


def read_candidates(arguments: Arguments) -> dict[str, Victims]:
    by_uid = arguments.get("NodeNameToMetaVictims", dict[Name, Victims])
    whole = arguments.get("NodeNameToVictims", dict[Name, Victims], MAX_BODY_BYTES)
    if by_uid is None and whole is None:
        raise BadRequestError("both NodeNameToVictims and NodeNameToMetaVictims are missing")
    return by_uid or whole or {}
