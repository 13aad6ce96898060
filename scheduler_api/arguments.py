"""Reading the body of a call, within its limits."""

import re
from typing import Any, TypeVar

import msgspec

from quotas.formats.objects import PodObject
from quotas.rules.demand import Pod
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError, TooLargeError

MAX_NODES = 20_000
MAX_VICTIMS = 30_000
MAX_PART_BYTES = 16 * 2**20  # for the pod, and for a list of names or UIDs

T = TypeVar("T")

IDENTIFIER = re.compile(r"[A-Za-z0-9][-\w.:]{0,252}", re.ASCII)


class _Name(msgspec.Struct):
    name: str


class _NamedNode(msgspec.Struct):
    metadata: _Name


class _NamedNodes(msgspec.Struct):
    items: list[_NamedNode] | None = None


class _RawNodes(msgspec.Struct):
    items: list[msgspec.Raw] | None = None  # sent back as they came


class Arguments:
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
            if not IDENTIFIER.fullmatch(getattr(pod, field)):
                raise BadRequestError(f"Pod.metadata.{field} is missing or not valid")
        return pod

    def nodes(self) -> dict[str, msgspec.Raw] | None:
        """The names are read first, so that a list of anything else fails at its first item."""
        named = self.get("Nodes", _NamedNodes, MAX_BODY_BYTES)
        if named is None:
            return None
        names = [node.metadata.name for node in named.items or ()]
        check_count("nodes", len(names), MAX_NODES)
        raw = self.get("Nodes", _RawNodes, MAX_BODY_BYTES) or _RawNodes()
        return dict(zip(names, raw.items or (), strict=True))

    def offer(self) -> tuple[dict[str, msgspec.Raw] | None, list[str] | None]:
        nodes, names = self.nodes(), self.get("NodeNames", list[str])
        if nodes is None and names is None:
            raise BadRequestError("both Nodes and NodeNames are missing")
        check_count("nodes", len(names or ()), MAX_NODES)
        if nodes and names and nodes.keys() != set(names):
            raise BadRequestError("Nodes and NodeNames name different nodes")
        return nodes, names


def _decode(place: str, data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequestError(f"{place}: {error}") from error
    except RecursionError as error:
        raise BadRequestError(f"{place}: nested too deeply") from error


def check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"{count:,} {what} are more than the limit of {most:,}")
