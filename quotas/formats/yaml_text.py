"""YAML in and out.

Every scalar is read as text, and the schema says what it is. So `no` is a fine team name and `0471` a fine cost centre.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from quotas.rules.policy import InvalidPolicyError, Path, Problem

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases expanded
MAX_WIDTH = 50_000  # items of one list, keys of one mapping, or documents

_NULLS = {"", "~", "null", "Null", "NULL"}
_TEXT_TAG = "tag:yaml.org,2002:str"
_TAGS = {None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map"))}


@dataclass
class Document:
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)
    blanks: list[Path] = field(default_factory=list)  # nulls where nothing at all was written
    values: int = 0  # with aliases expanded


def read_documents(data: bytes | str, most_values: int = MAX_VALUES) -> list[Document]:
    """The documents in a stream, empty ones left out."""
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")  # the parser then refuses a lone surrogate, with its place
    if len(data) > MAX_BYTES:
        raise _fault(None, f"the file is larger than {MAX_BYTES // 2**20} MiB")
    try:
        reader = _Reader(iter(yaml.CSafeLoader(data).get_event, None), most_values)
        return [document for document in reader.documents() if document.value is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        if mark and b"```" in data and b"".join(data.splitlines()[mark.line : mark.line + 1]).startswith(b"```"):
            cause += " (remove the lines of ``` around the text)"
        elif "cannot start any token" in cause or "alias" in cause:
            cause += " (indent with spaces, not tabs, and quote a value that starts with a symbol)"
        elif "mapping values are not allowed" in cause or "expected ':'" in cause:
            cause += " (check the indent, and that a plain space follows each key's colon, here and just above)"
        elif "Unicode character escape" in cause:
            cause += " (write the character itself, not a pair of \\u escapes)"
        raise _fault(mark.line + 1 if mark else None, cause) from None
    except yaml.reader.ReaderError as error:
        cause = f"not plain UTF-8 text: {error.reason} at byte {error.position}; save the file as UTF-8"
        raise _fault(data.count(b"\n", 0, error.position) + 1, cause) from None


def write(value: Any) -> str:
    return yaml.dump(value, Dumper=_Writer, sort_keys=False, default_flow_style=False, allow_unicode=True, width=120)


class _Writer(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _fault(line: int | None, cause: str) -> InvalidPolicyError:
    return InvalidPolicyError([Problem((), cause, line)])


def _is_split_number(value: Any, next_key: str) -> bool:
    """To YAML, {limit: 4,5} is a limit of 4 and a key 5."""
    return isinstance(value, str) and value[-1:].isdigit() and next_key[:1].isdigit()


class _Anchored(NamedTuple):
    """A value with its size, which each alias of it adds to the document again."""

    value: Any
    values: int
    characters: int
    height: int


class _Reader:
    def __init__(self, events: Iterator[Any], most_values: int) -> None:
        self._events, self._most_values = events, most_values
        self._anchors: dict[str, _Anchored] = {}
        self._blanks: list[Path] = []
        self._values = 0
        self._characters = 0
        self._deepest = 0  # within the value being read

    def documents(self) -> Iterator[Document]:
        starts: Iterator[Any] = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        for count, start in enumerate(starts):
            if count == MAX_WIDTH:
                raise _fault(start.start_mark.line + 1, f"more than {MAX_WIDTH:,} documents")
            document = Document()
            self._blanks, before = document.blanks, self._values
            document.value = self._read(next(self._events), (), document.lines)
            document.values = self._values - before
            yield document

    def _read(self, event: Any, path: Path, lines: dict[Path, int]) -> Any:
        line, depth = lines.setdefault(path, event.start_mark.line + 1), len(path)
        if isinstance(event, yaml.AliasEvent):
            if not (anchored := self._anchors.get(str(event.anchor))):
                raise _fault(line, f"*{event.anchor!s:.80} refers to no anchor; quote a pattern that starts with *")
            self._count(line, anchored.values, anchored.characters, depth + anchored.height)
            return anchored.value
        if type(event) is yaml.ScalarEvent and not (event.tag or event.anchor) and event.value not in _NULLS:
            self._count(line, 1, len(event.value), depth)  # most values are such, and need none of what follows
            return event.value
        if event.tag not in _TAGS:
            raise _fault(line, f"the tag {event.tag[:80]!r} is not supported; quote a value that starts with !")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(line, 1, len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in _NULLS and not event.style and event.tag != _TEXT_TAG else event.value
            if value is None and not event.value:
                self._blanks.append(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            value = [self._read(item, (*path, index), lines) for index, item in items]
        else:
            value = self._read_mapping(path, lines, in_braces=bool(event.flow_style))
        if event.anchor:
            size = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = _Anchored(value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise _fault(line, f"nested more than {MAX_DEPTH} deep")
        if self._values > self._most_values:
            raise _fault(line, f"more than {self._most_values:,} values")
        if self._characters > MAX_BYTES:
            raise _fault(line, f"larger than {MAX_BYTES // 2**20} MiB with its aliases expanded")

    def _read_mapping(self, path: Path, lines: dict[Path, int], *, in_braces: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        previous: Any = None
        for key in self._until(yaml.MappingEndEvent):
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(line, "a key must be plain text")
            if key.value in mapping:
                raise _fault(line, f"{key.value[:80]!r} is given twice (first on line {lines[*path, key.value]})")
            self._characters += len(key.value)
            lines[*path, key.value] = line
            mapping[key.value] = value = self._read(next(self._events), (*path, key.value), lines)
            if in_braces and value is None and _is_split_number(previous, key.value):
                number = f"{previous},{key.value}"[:40]
                raise _fault(line, f"{number!r} has a comma; write a decimal point and no thousands separator")
            previous = value
        if "<<" not in mapping:
            return mapping
        inherited = mapping.pop("<<")
        merged: dict[str, Any] = {}
        for source in reversed(inherited) if isinstance(inherited, list) else [inherited]:
            if not isinstance(source, dict):
                raise _fault(lines[*path, "<<"], "<< merges mappings only")
            merged.update(source)
        return merged | mapping

    def _until(self, end: type) -> Iterator[Any]:
        for count, event in enumerate(self._events):
            if type(event) is end:
                return
            if count == MAX_WIDTH:
                raise _fault(event.start_mark.line + 1, f"more than {MAX_WIDTH:,} items in one list or mapping")
            yield event
