"""YAML in and out.

Every scalar is read as text, and the schema says what it is. So `no` is a fine team name and `0471` a fine cost centre.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from quotas.rules.policy import InvalidPolicyError, Path, Problem

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases expanded

_NULLS = {"", "~", "null", "Null", "NULL"}


@dataclass
class Document:
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)


def read_documents(data: bytes | str) -> list[Document]:
    """The documents in a stream, empty ones left out."""
    if len(data) > MAX_BYTES:
        raise _fault(None, f"the file is larger than {MAX_BYTES // 2**20} MiB")
    try:
        reader = _Reader(yaml.parse(data, Loader=yaml.CSafeLoader))
        return [document for document in reader.documents() if document.value is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        if "cannot start any token" in cause or "alias" in cause:
            cause += " (indent with spaces, not tabs, and quote a value that starts with a symbol)"
        raise _fault(mark.line + 1 if mark else None, cause) from None
    except yaml.reader.ReaderError as error:
        raise _fault(None, f"not UTF-8 text: {error.reason} at byte {error.position}") from None


def write(value: Any) -> str:
    return yaml.dump(value, Dumper=_Writer, sort_keys=False, default_flow_style=False, allow_unicode=True, width=120)


class _Writer(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _fault(line: int | None, cause: str) -> InvalidPolicyError:
    return InvalidPolicyError([Problem((), cause, line)])


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = Document()
                document.value = self._read(next(self._events), (), document.lines)
                yield document

    def _read(self, event: Any, path: Path, lines: dict[Path, int]) -> Any:
        line = lines.setdefault(path, event.start_mark.line + 1)
        if len(path) > MAX_DEPTH:
            raise _fault(line, f"nested more than {MAX_DEPTH} deep")
        counted_before = self._values
        self._values += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(line, f"*{event.anchor} refers to no anchor; quote a pattern that starts with *")
            value, size = self._anchors[str(event.anchor)]
            self._values += size
        elif isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            value = [self._read(item, (*path, index), lines) for index, item in items]
        else:
            value = self._read_mapping(path, lines)
        if self._values > MAX_VALUES:
            raise _fault(line, f"more than {MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = (value, self._values - counted_before)
        return value

    def _read_mapping(self, path: Path, lines: dict[Path, int]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key in self._until(yaml.MappingEndEvent):
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(line, "a key must be plain text")
            if key.value in mapping:
                raise _fault(line, f"{key.value[:80]} is given twice (first on line {lines[*path, key.value]})")
            lines[*path, key.value] = line
            mapping[key.value] = self._read(next(self._events), (*path, key.value), lines)
        inherited = mapping.pop("<<", [])
        for source in inherited if isinstance(inherited, list) else [inherited]:
            if not isinstance(source, dict):
                raise _fault(lines[*path, "<<"], "<< merges mappings only")
            mapping = source | mapping
        return mapping

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event
