"""Reading the body of a call, within its limits."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from quotas.kube.formats.pod_limits import PodTooLargeError, decode_pod
from quotas.planner.demand import Pod
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError, TooLargeError

MAX_NODES = 20_000
MAX_VICTIMS = 30_000
MAX_KEYS = 1000
MAX_VALUES = 20_000_000  # real nodes and pods have one in about 20 bytes
MAX_PART_BYTES = 16 * 2**20  # for the pod, and for a list of names or UIDs
MAX_TEXT_BYTES = 20 * 2**20  # Python may take four times as much for it

T = TypeVar("T")

IDENTIFIER = re.compile(r"[A-Za-z0-9][-\w.:]{0,252}", re.ASCII)
_END_OF_TEXT = re.compile(rb'"(?<!\\")')

Name = Annotated[str, msgspec.Meta(max_length=253)]

_counts: ContextVar[Counter[str]] = ContextVar("counts")


def count_one(what: str, most: int) -> None:
    """Call it as each item is decoded. msgspec would check a list's length only once all of it is in memory."""
    counts = _counts.get()
    counts[what] += 1
    if counts[what] > most:
        raise TooLargeError(f"the first {most + 1:,} {what} are more than the limit of {most:,}")


class Key(str):
    """In lower case."""

    most = MAX_KEYS


class _Name(msgspec.Struct):
    name: Name


class _NamedNode(msgspec.Struct):
    metadata: _Name

    def __post_init__(self) -> None:
        count_one("nodes", MAX_NODES)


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

    def __init__(self, body: bytes | msgspec.Raw, place: str = "the body", key: type[Key] = Key) -> None:
        if isinstance(body, bytes) and len(body) > MAX_TEXT_BYTES:
            _check_large(body)
        self._parts: dict[str, msgspec.Raw] = _decode(place, body, dict[key, msgspec.Raw])  # type: ignore[valid-type]

    def get(self, key: str, kind: type[T], most_bytes: int = MAX_PART_BYTES) -> T | None:
        return _decode_optional(key, self._part(key, most_bytes), kind)

    def get_flat(self, key: str, kind: type[T], what: str, most: int) -> T | None:
        """A list or a mapping of names or numbers. They hold no commas, so they can be counted before decoding."""
        if (count := bytes(self._part(key, MAX_PART_BYTES)).count(b",") + 1) > most:
            raise TooLargeError(f"{key}: {count:,} {what} are more than the limit of {most:,}")
        return self.get(key, kind)

    def pod(self) -> Pod:
        if len(text := self._parts.get("pod", b"null")) > MAX_PART_BYTES:
            raise TooLargeError(f"Pod is over {MAX_PART_BYTES // 2**20} MiB") from PodTooLargeError()
        return _pod(bytes(text))

    def offer(self) -> Offer:
        named = self.get("Nodes", _NamedNodes, MAX_BODY_BYTES)
        names = self.get_flat("NodeNames", list[Name], "nodes", MAX_NODES)
        whole = None if named is None else [node.metadata.name for node in named.items or ()]
        if whole is None and names is None:
            raise BadRequestError("both Nodes and NodeNames are missing")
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


def _check_large(body: bytes) -> None:
    """Each pass over a body takes its time by the values in it, even those that are skipped."""
    if sum(map(body.count, b",[{")) > MAX_VALUES:
        raise TooLargeError(f"the body has more than {MAX_VALUES:,} values, counted by their commas and brackets")
    for end in range(MAX_TEXT_BYTES, len(body), MAX_TEXT_BYTES):
        if not _END_OF_TEXT.search(body, end - MAX_TEXT_BYTES, end):
            raise TooLargeError(f"the body has a value of over {MAX_TEXT_BYTES // 2**20} MiB")


@lru_cache(maxsize=2)  # the same pod comes with each verb in turn
def _pod(text: bytes) -> Pod:
    if text == b"null":
        raise BadRequestError("Pod is missing")
    with _reading("Pod"):
        given = decode_pod(text)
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
    return msgspec.json.Decoder(kind, dec_hook=_key)


def _key(kind: type[Key], text: str) -> Key:
    count_one("keys", kind.most)
    return kind(text[:320].lower())  # no key that we read is longer


def _decode_optional(place: str, data: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    optional: Any = kind | None
    value: T | None = _decode(place, data, optional)
    return value


def _decode(place: str, data: bytes | msgspec.Raw, kind: Any) -> Any:
    _counts.set(Counter())
    with _reading(place):
        return _decoder(kind).decode(data)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except (TooLargeError, PodTooLargeError) as error:
        raise TooLargeError(f"{place}: {error}") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequestError(f"{place}: {error}") from error
    except RecursionError as error:
        raise BadRequestError(f"{place}: nested too deeply") from error
