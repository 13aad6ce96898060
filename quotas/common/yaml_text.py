"""YAML in and out.

Every scalar is read as text, and the schema says what it is. So `no` is a fine team name and `0471` a fine cost centre.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from quotas.policy.spec import InvalidPolicyError, Path, Problem

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 150_000  # with aliases expanded; 1,000 teams with 8 quotas and 20 members each have about 100,000
MAX_WIDTH = 50_000  # items of one list, keys of one mapping, or documents

_TOO_WIDE = f"more than {MAX_WIDTH:,} items in one list or mapping"
_NULLS = {"", "~", "null", "Null", "NULL"}
_TEXT_TAG = "tag:yaml.org,2002:str"
_TAGS = {None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map"))}


_Place = int | tuple[int, Any]
"""The line of a value. A list or a mapping has the places of its items too, by index or key."""


@dataclass
class Document:
    value: Any = None
    place: _Place = 0
    blanks: list[Path] = field(default_factory=list)  # nulls where nothing at all was written
    values: int = 0  # with aliases expanded

    def line_of(self, path: Path) -> int:
        """Of the nearest value on the way to it, if it is absent or reached through an alias."""
        place: Any = self.place
        for step in path:
            try:
                place = place[1][step]
            except (LookupError, TypeError):
                break
        return _line(place)


def _line(place: _Place) -> int:
    return place if isinstance(place, int) else place[0]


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


def count_values(value: Any, most: float = float("inf")) -> int:
    """As reading would count them. It stops once there are more than `most`."""
    values = [value]
    for item in values:
        if isinstance(item, dict | list):
            values += item.values() if isinstance(item, dict) else item
            if len(values) > most:
                break
    return len(values)


def write(value: Any) -> str:
    """As `yaml.dump` in block style, which takes several times as long since it spells each value anew."""
    spelling, resolver = yaml.representer.SafeRepresenter(), yaml.resolver.Resolver()
    mapping = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
    sequence = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()
    events: list[Any] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]

    @lru_cache(maxsize=None, typed=True)  # 1 equals 1.0 and True
    def scalar(item: Any) -> yaml.ScalarEvent:
        node = spelling.represent_data(item)
        plain = resolver.resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
        return yaml.ScalarEvent(None, node.tag, (node.tag == plain, node.tag == _TEXT_TAG), node.value)

    def add(item: Any) -> None:
        if isinstance(item, dict):
            events.append(mapping[0])
            for key, part in item.items():
                events.append(scalar(key))
                add(part)
            events.append(mapping[1])
        elif isinstance(item, list | tuple):
            events.append(sequence[0])
            for part in item:
                add(part)
            events.append(sequence[1])
        else:
            events.append(scalar(item))

    add(value)
    events += yaml.DocumentEndEvent(), yaml.StreamEndEvent()
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=120))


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
        self._path: list[str | int] = []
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
            event = next(self._events)
            document.value, document.place = self._read(event, event.start_mark.line + 1)
            document.values = self._values - before
            yield document

    def _read(self, event: Any, line: int) -> tuple[Any, _Place]:
        kind, depth = type(event), len(self._path)
        if kind is yaml.AliasEvent:
            if not (anchored := self._anchors.get(str(event.anchor))):
                raise _fault(line, f"*{event.anchor!s:.80} refers to no anchor; quote a pattern that starts with *")
            self._count(line, anchored.values, anchored.characters, depth + anchored.height)
            return anchored.value, line
        if kind is yaml.ScalarEvent and not (event.tag or event.anchor) and event.value not in _NULLS:
            self._count(line, 1, len(text := event.value), depth)  # most values are such, and need nothing below
            return text, line
        if event.tag not in _TAGS:
            raise _fault(line, f"the tag {event.tag[:80]!r} is not supported; quote a value that starts with !")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(line, 1, len(event.value) if kind is yaml.ScalarEvent else 0, depth)
        value: Any
        place: _Place = line
        if kind is yaml.ScalarEvent:
            value = None if event.value in _NULLS and not event.style and event.tag != _TEXT_TAG else event.value
            if value is None and not event.value:
                self._blanks.append(tuple(self._path))
        else:
            self._path.append(0)
            is_list = kind is yaml.SequenceStartEvent
            value, places = self._read_list() if is_list else self._read_mapping(in_braces=bool(event.flow_style))
            place = line, places
            self._path.pop()
        if event.anchor:
            size = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = _Anchored(value, *size)
        if deepest > self._deepest:
            self._deepest = deepest
        return value, place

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

    def _read_list(self) -> tuple[list[Any], list[_Place]]:
        items: list[Any] = []
        places: list[_Place] = []
        for index, event in enumerate(self._events):
            if type(event) is yaml.SequenceEndEvent:
                break
            line = event.start_mark.line + 1
            if index == MAX_WIDTH:
                raise _fault(line, _TOO_WIDE)
            self._path[-1] = index
            item, place = self._read(event, line)
            items.append(item)
            places.append(place)
        return items, places

    def _read_mapping(self, *, in_braces: bool) -> tuple[dict[str, Any], dict[str, _Place]]:
        mapping: dict[str, Any] = {}
        places: dict[str, _Place] = {}
        previous: Any = None
        for event in self._events:
            if type(event) is yaml.MappingEndEvent:
                break
            line = event.start_mark.line + 1
            if len(mapping) == MAX_WIDTH:
                raise _fault(line, _TOO_WIDE)
            if type(event) is not yaml.ScalarEvent:
                raise _fault(line, "a key must be plain text")
            self._path[-1] = key = event.value
            if key in mapping:
                raise _fault(line, f"{key[:80]!r} is given twice (first on line {_line(places[key])})")
            self._characters += len(key)
            value, places[key] = self._read(next(self._events), line)
            mapping[key] = value
            if in_braces and value is None and _is_split_number(previous, key):
                number = f"{previous},{key}"[:40]
                raise _fault(line, f"{number!r} has a comma; write a decimal point and no thousands separator")
            previous = value
        if "<<" not in mapping:
            return mapping, places
        inherited = mapping.pop("<<")
        merged: dict[str, Any] = {}
        for source in reversed(inherited) if isinstance(inherited, list) else [inherited]:
            if not isinstance(source, dict):
                raise _fault(_line(places["<<"]), "<< merges mappings only")
            merged.update(source)
        return merged | mapping, places
