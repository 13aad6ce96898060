"""Reading the body of a call, within its limits."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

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
    items: list[msgspec.Raw] | None = None


class Offer(NamedTuple):
    names: list[str]
    whole: list[str] | None  # the name of each item of Nodes
    by_name: bool  # NodeNames was given


class Arguments:
    """The top level of a request. Its keys match in any letter case, as they do in Go."""

    def __init__(self, body: bytes) -> None:
        self._parts = {key.lower(): raw for key, raw in _decode("the body", body, dict[str, msgspec.Raw]).items()}

    def get(self, key: str, kind: type[T], most_bytes: int = MAX_PART_BYTES) -> T | None:
        return _decode_optional(key, self._part(key, most_bytes), kind)

    def pod(self) -> Pod:
        return _pod(bytes(self._part("Pod", MAX_PART_BYTES)))

    def offer(self) -> Offer:
        named, names = self.get("Nodes", _NamedNodes, MAX_BODY_BYTES), self.get("NodeNames", list[str])
        whole = None if named is None else [node.metadata.name for node in named.items or ()]
        if whole is None and names is None:
            raise BadRequestError("both Nodes and NodeNames are missing")
        check_count("nodes", max(len(whole or ()), len(names or ())), MAX_NODES)
        if whole and names and set(whole) != set(names):
            raise BadRequestError("Nodes and NodeNames name different nodes")
        return Offer(list(dict.fromkeys(whole)) if whole else names or [], whole, names is not None)

    def whole_nodes(self, whole: list[str], passed: list[str]) -> object:
        """As they came. Each pass over them takes milliseconds, so they are split up only if some are refused."""
        if not whole or not passed:
            return {"items": []}
        if len(passed) == len(whole):
            return self._parts["nodes"]
        items = (self.get("Nodes", _RawNodes, MAX_BODY_BYTES) or _RawNodes()).items or ()
        by_name = dict(zip(whole, items, strict=True))
        return {"items": [by_name[name] for name in passed]}

    def _part(self, key: str, most_bytes: int) -> bytes | msgspec.Raw:
        part: bytes | msgspec.Raw = self._parts.get(key.lower(), b"null")
        if len(part) > most_bytes:
            raise TooLargeError(f"{key} is over {most_bytes // 2**20} MiB")
        return part


@lru_cache(maxsize=2)  # the same pod comes with each verb in turn
def _pod(text: bytes) -> Pod:
    given = _decode_optional("Pod", text, PodObject)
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


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _decode_optional(place: str, data: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    optional: Any = kind | None
    value: T | None = _decode(place, data, optional)
    return value


def _decode(place: str, data: bytes | msgspec.Raw, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequestError(f"{place}: {error}") from error
    except RecursionError as error:
        raise BadRequestError(f"{place}: nested too deeply") from error


def check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"{count:,} {what} are more than the limit of {most:,}")
