"""The objects of a file that someone would give `kubectl apply`. Every scalar in them is text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from quotas.common import yaml_text
from quotas.kube.formats.wire import Wire, storable
from quotas.policy.spec import InvalidPolicyError

MAX_CHARACTERS = 200_000
MAX_VALUES = 100_000  # as many as the text could hold without aliases
MAX_OBJECTS = 500
MAX_PODS = 100_000  # of a question by count
MAX_GPU_PODS = 10_000  # of one file
MAX_TEMPLATES = 1000

Json = dict[str, Any]

# No pod takes its resources from under these keys.
ABOUT_THE_OBJECT = frozenset({"metadata", "status", "labels", "annotations", "nodeSelector", "matchLabels"})

_LONG = 64  # characters
_PLACEHOLDER = re.compile(r"\{\{|\{%|\$\{?[A-Z_]")


class InvalidManifestError(Exception):
    pass


class _Metadata(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Head(Wire):
    kind: str = ""
    api_version: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


@dataclass(frozen=True, eq=False)
class Manifest:
    """One object."""

    kind: str
    group: str | None  # of its API; None if it does not say
    name: str
    namespace: str
    labels: dict[str, str]
    annotations: dict[str, str]
    body: Json
    line: int

    def __str__(self) -> str:
        return f"{self.kind or 'The document'} {self.name[:80] or f'on line {self.line}'}"

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns what a malformed object trips into an error that names it."""
        try:
            yield
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = str(error)[:300]
            if isinstance(error, KeyError):
                cause = f"it lacks the key {cause}"
            elif not isinstance(error, ValueError):
                cause = "a list, a mapping or a plain value stands where its kind has another"
            where = f"{self} (line {self.line})" if self.name else str(self)
            raise InvalidManifestError(f"{where} cannot be read: {cause}.{_hint(cause)}") from None


class File:
    def __init__(self, objects: list[Manifest]) -> None:
        self.objects = objects
        self._values_left = 2 * MAX_VALUES

    def of_kind(self, *kinds: str) -> list[Manifest]:
        return [item for item in self.objects if item.kind in kinds]

    def find(self, kind: str, name: str, namespace: str = "") -> Manifest | None:
        """Where either has no namespace, it may come from the command line."""
        named = (item for item in reversed(self.objects) if (item.kind, item.name) == (kind, name))
        return next((item for item in named if not namespace or item.namespace in ("", namespace)), None)

    def charge_for(self, value: Any) -> None:
        """Before work on a part that many objects may refer to. A long text counts as many values."""
        values = [value]
        for item in values:
            if isinstance(item, dict):
                values += item.values()
                self._values_left -= sum(map(len, item)) // _LONG
            elif isinstance(item, list):
                values += item
            elif isinstance(item, str):
                self._values_left -= len(item) // _LONG
        self._values_left -= len(values)
        if self._values_left < 0:
            raise InvalidManifestError(f"The manifest has more than {2 * MAX_VALUES:,} values with its references.")


def read_file(text: str, namespace: str = "") -> File:
    """`namespace` is for the objects that name none, as with kubectl's -n."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidManifestError(f"The manifest is longer than {MAX_CHARACTERS:,} characters.")
    try:
        documents = yaml_text.read_documents(text, MAX_VALUES)
    except InvalidPolicyError as error:
        raise InvalidManifestError(f"The manifest cannot be read: {error}.{_hint(text)}") from None
    objects: list[Manifest] = []
    for document in documents:
        for path, value in _listed(document.value, ()):
            if len(objects) == MAX_OBJECTS:
                raise InvalidManifestError(f"The manifest has more than {MAX_OBJECTS} objects.")
            objects.append(_manifest(value, document.line_of(path), namespace))
    # Of two with one name, the later replaces the earlier.
    return File(list({(it.group, it.kind, it.namespace, it.name or it): it for it in objects}.values()))


def whole_number(text: Any, place: str, least: int = 0) -> int:
    if not isinstance(text, str) or not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or not least <= int(text) < 2**31:
        raise ValueError(f"{place} must be a whole number from {least:,} to {2**31 - 1:,}, not {text!r:.40}")
    return int(text)


def plain_values(value: Any, place: str = "$") -> Iterator[tuple[str, str, str]]:
    """Each with its key, which is empty in a list, and the place of its mapping or list."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(item, dict | list):
            yield item, key if isinstance(key, str) else "", place
        elif key not in ABOUT_THE_OBJECT:
            yield from plain_values(item, f"{place}.{key[:40]}" if isinstance(key, str) else f"{place}[{key}]")


def is_true(text: Any) -> bool:
    """As kubectl reads YAML."""
    return isinstance(text, str) and text.lower() in ("true", "yes", "y", "on")


def _hint(text: str) -> str:
    advice = " It seems to be a template. Fill it in first, as with `helm template` or `envsubst`."
    return advice if _PLACEHOLDER.search(text) else ""


def _listed(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, dict) and isinstance(value.get("items"), list) and "spec" not in value:
        yield from _listed(value["items"], (*path, "items"))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _listed(item, (*path, index))
    elif value:
        yield path, value


def _manifest(value: Any, line: int, namespace: str) -> Manifest:
    body = _without_nulls(value) if isinstance(value, dict) else {}
    with Manifest("", None, "", "", {}, {}, body, line).reading():
        head = msgspec.convert(body, _Head)
    meta, group = head.metadata, head.api_version.rpartition("/")[0] if head.api_version else None
    name = storable(meta.name or (meta.generate_name and f"{meta.generate_name}{line}"), 253)
    namespace = meta.namespace or namespace
    return Manifest(storable(head.kind, 63), group, name, namespace, meta.labels, meta.annotations, body, line)


def _without_nulls(value: Any) -> Any:
    """To the API server, a null is a key that was left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
