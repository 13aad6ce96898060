"""kube-scheduler's extender protocol, with and without `nodeCacheCapable`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from quotas.formats.objects import PodObject
from quotas.rules.admission import Verdict
from quotas.rules.demand import Pod
from quotas.services import admission, placement
from quotas.services.state import current_layout
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError, TooLargeError, verb

MAX_NODES = 20_000
TOP_SCORE = 10
MAX_VICTIMS = 30_000
MAX_PART_BYTES = 16 * 2**20  # for the pod, and for a list of names or UIDs

T = TypeVar("T")

_IDENTIFIER = re.compile(r"[A-Za-z0-9][-\w.:]{0,252}", re.ASCII)


class _Name(msgspec.Struct):
    name: str


class _NamedNode(msgspec.Struct):
    metadata: _Name


class _NamedNodes(msgspec.Struct):
    items: list[_NamedNode] | None = None


class _RawNodes(msgspec.Struct):
    items: list[msgspec.Raw] | None = None  # sent back as they came


class _Uid(msgspec.Struct):
    uid: str


class _Victim(msgspec.Struct):
    """A whole pod, or with `nodeCacheCapable` only its UID."""

    metadata: _Uid | None = None
    UID: str = ""
    uid: str = ""

    def __post_init__(self) -> None:
        self.uid = self.metadata.uid if self.metadata else self.UID or self.uid
        if not _IDENTIFIER.fullmatch(self.uid):
            raise ValueError("a victim's UID is missing or not valid")


class _Victims(msgspec.Struct):
    """Under Go's names, or in lower camel case as early schedulers send them."""

    Pods: list[_Victim] | None = None
    pods: list[_Victim] | None = None
    NumPDBViolations: int = 0
    violations: int = msgspec.field(default=0, name="numPDBViolations")

    def __post_init__(self) -> None:
        self.pods, self.violations = self.Pods or self.pods, self.NumPDBViolations or self.violations


class _Arguments:
    """The top level of a request. Its keys match in any letter case, as they do in Go."""

    def __init__(self, body: bytes) -> None:
        self._parts = {key.lower(): raw for key, raw in _decode("the body", body, dict[str, msgspec.Raw]).items()}

    def get(self, key: str, kind: type[T], most_bytes: int = MAX_PART_BYTES) -> T | None:
        part = self._parts.get(key.lower(), b"null")
        if len(part) > most_bytes:
            raise TooLargeError(f"{key} is over {most_bytes // 2**20} MiB")
        optional: Any = kind | None
        value: T | None = _decode(key, part, optional)
        return value

    def pod(self) -> Pod:
        given = self.get("Pod", PodObject)
        if given is None:
            raise BadRequestError("Pod is missing")
        try:
            pod = given.facts()
        except ValueError as error:
            raise BadRequestError(f"Pod.spec: resources: {error}") from error
        for field in ("uid", "namespace", "name") if pod.requests or pod.claims else ():
            if not _IDENTIFIER.fullmatch(getattr(pod, field)):
                raise BadRequestError(f"Pod.metadata.{field} is missing or not valid")
        return pod

    def nodes(self) -> dict[str, msgspec.Raw] | None:
        """The names are read first, so that a list of anything else fails at its first item."""
        named = self.get("Nodes", _NamedNodes, MAX_BODY_BYTES)
        if named is None:
            return None
        names = [node.metadata.name for node in named.items or ()]
        _limit("nodes", len(names), MAX_NODES)
        raw = self.get("Nodes", _RawNodes, MAX_BODY_BYTES) or _RawNodes()
        return dict(zip(names, raw.items or (), strict=True))

    def offer(self) -> tuple[dict[str, msgspec.Raw] | None, list[str] | None]:
        nodes, names = self.nodes(), self.get("NodeNames", list[str])
        if nodes is None and names is None:
            raise BadRequestError("both Nodes and NodeNames are missing")
        _limit("nodes", len(names or ()), MAX_NODES)
        if nodes and names and nodes.keys() != set(names):
            raise BadRequestError("Nodes and NodeNames name different nodes")
        return nodes, names


@verb
def filter_nodes(body: bytes) -> object:
    return _filter(body, admission.filter_nodes)


@verb
def preempt(body: bytes) -> object:
    return _preempt(body, admission.approve_preemption)


# The ignorable entry's verbs. They see every pod, and leave alone those that the required entry gets next.


@verb
def screen(body: bytes) -> object:
    return _filter(body, lambda pod, nodes: Verdict(nodes) if _is_covered(pod) else admission.filter_nodes(pod, nodes))


@verb
def screen_preempt(body: bytes) -> object:
    return _preempt(body, lambda pod, uids: list(uids) if _is_covered(pod) else admission.approve_preemption(pod, uids))


@verb
def prioritize(body: bytes) -> object:
    arguments = _Arguments(body)
    pod, (nodes, names) = arguments.pod(), arguments.offer()
    scores = placement.score(pod, list(nodes or names or ()))
    return [{"Host": name, "Score": round(score * TOP_SCORE)} for name, score in scores.items()]


def _is_covered(pod: Pod) -> bool:
    return bool(pod.requests) and not current_layout().managed_resources.isdisjoint(pod.requests)


def _filter(body: bytes, decide: Callable[[Pod, list[str]], Verdict]) -> object:
    arguments = _Arguments(body)
    pod, (nodes, names) = arguments.pod(), arguments.offer()
    verdict = decide(pod, list(nodes or names or ()))
    failed = {name: refusal.text for refusal, refused in verdict.refused for name in refused}
    return {
        "Nodes": None if nodes is None else {"items": [nodes[name] for name in verdict.passed if name in nodes]},
        "NodeNames": None if names is None else verdict.passed,
        "FailedNodes": failed,  # all that schedulers before 1.21 read
        "FailedAndUnresolvableNodes": failed,  # evicting pods from these nodes would not help
        "Error": "",
    }


def _preempt(body: bytes, approve: Callable[[Pod, dict[str, list[str]]], list[str]]) -> object:
    arguments = _Arguments(body)
    pod = arguments.pod()
    by_uid = arguments.get("NodeNameToMetaVictims", dict[str, _Victims])
    whole = arguments.get("NodeNameToVictims", dict[str, _Victims], MAX_BODY_BYTES)
    if by_uid is None and whole is None:
        raise BadRequestError("both NodeNameToVictims and NodeNameToMetaVictims are missing")
    candidates = by_uid or whole or {}
    _limit("nodes", len(candidates), MAX_NODES)
    uids = {node: [victim.uid for victim in victims.pods or ()] for node, victims in candidates.items()}
    _limit("victims", sum(map(len, uids.values())), MAX_VICTIMS)
    return {
        "NodeNameToMetaVictims": {
            node: {"Pods": [{"UID": uid} for uid in uids[node]], "NumPDBViolations": candidates[node].violations}
            for node in approve(pod, uids)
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
