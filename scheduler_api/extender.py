"""kube-scheduler's extender protocol, with and without `nodeCacheCapable`."""

import re
from typing import Any, TypeVar

import msgspec

from quotas.formats.objects import PodObject
from quotas.rules.demand import Pod
from quotas.services import admission
from scheduler_api.verbs import BadRequestError, TooLargeError, verb

MAX_NODES = 20_000
MAX_VICTIMS = 30_000

T = TypeVar("T")

_IDENTIFIER = re.compile(r"[A-Za-z0-9][-\w.:]{0,252}", re.ASCII)


class _Name(msgspec.Struct):
    name: str


class _NamedNode(msgspec.Struct):
    metadata: _Name


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None  # sent back as they came


class _Uid(msgspec.Struct):
    uid: str


class _Victim(msgspec.Struct):
    """A whole pod, or with `nodeCacheCapable` only its UID."""

    metadata: _Uid | None = None
    UID: str = ""

    @property
    def uid(self) -> str:
        return self.metadata.uid if self.metadata else self.UID


class _Victims(msgspec.Struct):
    Pods: list[_Victim] | None = None
    NumPDBViolations: int = 0


class _Arguments:
    """The top level of a request. Its keys match in any letter case, as they do in Go."""

    def __init__(self, body: bytes) -> None:
        self._parts = {key.lower(): raw for key, raw in _decode("the body", body, dict[str, msgspec.Raw]).items()}

    def get(self, key: str, kind: type[T]) -> T | None:
        optional: Any = kind | None
        value: T | None = _decode(key, self._parts.get(key.lower(), b"null"), optional)
        return value

    def pod(self) -> Pod:
        given = self.get("Pod", PodObject)
        if given is None:
            raise BadRequestError("Pod is missing")
        try:
            pod = given.facts()
        except ValueError as error:
            raise BadRequestError(f"Pod.spec: resources: {error}") from error
        for field in ("uid", "namespace", "name") if pod.requests else ():
            if not _IDENTIFIER.fullmatch(getattr(pod, field)):
                raise BadRequestError(f"Pod.metadata.{field} is missing or not valid")
        return pod


@verb
def filter_nodes(body: bytes) -> object:
    arguments = _Arguments(body)
    pod = arguments.pod()
    node_list, names = arguments.get("Nodes", _NodeList), arguments.get("NodeNames", list[str])
    if node_list is None and names is None:
        raise BadRequestError("both Nodes and NodeNames are missing")
    items = (node_list and node_list.items) or []
    _limit("nodes", len(items) + len(names or ()), MAX_NODES)
    nodes = {_decode(f"Nodes.items[{i}]", item, _NamedNode).metadata.name: item for i, item in enumerate(items)}

    verdict = admission.filter_nodes(pod, list(nodes) or names or [])

    failed = {name: refusal.text for refusal, refused in verdict.refused for name in refused}
    return {
        "Nodes": node_list and {"items": [nodes[name] for name in verdict.passed if name in nodes]},
        "NodeNames": None if names is None else verdict.passed,
        "FailedNodes": failed,  # all that schedulers before 1.21 read
        "FailedAndUnresolvableNodes": failed,  # evicting pods from these nodes would not help
        "Error": "",
    }


@verb
def preempt(body: bytes) -> object:
    arguments = _Arguments(body)
    pod = arguments.pod()
    candidates = (
        arguments.get("NodeNameToMetaVictims", dict[str, _Victims])
        or arguments.get("NodeNameToVictims", dict[str, _Victims])
        or {}
    )
    _limit("nodes", len(candidates), MAX_NODES)
    uids = {node: [victim.uid for victim in victims.Pods or ()] for node, victims in candidates.items()}
    _limit("victims", sum(map(len, uids.values())), MAX_VICTIMS)
    if not all(_IDENTIFIER.fullmatch(uid) for victims in uids.values() for uid in victims):
        raise BadRequestError("a victim's UID is missing or not valid")
    return {
        "NodeNameToMetaVictims": {
            node: {"Pods": [{"UID": uid} for uid in uids[node]], "NumPDBViolations": candidates[node].NumPDBViolations}
            for node in admission.approve_preemption(pod, uids)
        }
    }


def _decode(place: str, data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequestError(f"{place}: {error}") from error
    except RecursionError as error:
        raise BadRequestError(f"{place}: nested too deeply") from error


def _limit(what: str, count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"{count:,} {what} are more than the limit of {most:,}")
