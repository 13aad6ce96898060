"""What the importers share: objects that know their place in the input, and the document being drafted."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from quotas.common import yaml_text
from quotas.planner.amounts import ANY, MAX_GPUS, parse_quantity, show, to_amount, to_gpus
from quotas.planner.resources import built_in
from quotas.policy.checks import MAX_DEPTH
from quotas.policy.spec import MAX_OBJECTS as MAX_TEAMS
from quotas.policy.spec import InvalidPolicyError, Path

MAX_BYTES = yaml_text.MAX_BYTES  # of all files together
MAX_FILES = 1000
MAX_OBJECTS = 20_000
MAX_EMBEDDED_VALUES = 100_000  # in the texts of all ConfigMaps together
MAX_RESULT_VALUES = 150_000  # a table of the most rows and teams makes about 130,000
MAX_PAIRS = 500_000  # where each of one kind of object is tried with each of another
MAX_NOTES = 50_000

RESULT = "the resulting policy"

Json = dict[str, Any]
Gpus = dict[str, Fraction]
"""For each resource, in GPUs."""

_LONGEST_NAME = 63
_PLACES_NAMED = 100
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_DEVICE_CLASS = re.compile(r"deviceclass/(.+)|(.+)\.deviceclass\.resource\.k8s\.io/devices")
_WHOLE_CARD_CLASSES = ("gpu.nvidia.com", "gpu.amd.com")
# JSON may write an emoji in an annotation so, and YAML has no such pairs.
_SURROGATE_PAIR = re.compile(rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_ENVELOPE = ("apiVersion", "kind", "metadata", "status")
_RENDER = "if this is a template, render it first (helm template, kustomize build)"


class File(NamedTuple):
    name: str
    data: bytes | str


@dataclass(frozen=True)
class Note:
    text: str
    file: str = ""
    line: int | None = None
    object: str = ""
    field: str = ""
    unit: str = "line"  # what `line` counts

    def __str__(self) -> str:
        parts = [self.file, f"{self.unit} {self.line}" if self.line else "", self.object, self.field, self.text]
        text = ": ".join(filter(None, parts))
        return text if text.isprintable() else repr(text)[1:-1]  # it quotes the input, and goes to a terminal


Locate = Callable[[Path, str], Note | None]
"""A note with this text, where the input gives that part of the policy. None if it does not give it."""


class BadInputError(Exception):
    def __init__(self, note: Note) -> None:
        super().__init__(str(note))
        self.note = note


@dataclass(slots=True)
class Part:
    """A value in the input. The keys that nobody asks for are remembered, so that none is dropped in silence."""

    value: Any
    file: str
    document: yaml_text.Document
    start: Path = ()  # of its object, in the document
    path: Path = ()  # within the object
    title: str = ""
    asked: set[Path] = field(default_factory=set)

    def __getitem__(self, key: str) -> "Part":
        self.asked.add((*self.path, key))
        return self._child(key, self._shaped(dict, "a mapping of keys to values").get(key))

    def __bool__(self) -> bool:
        return self.value is not None

    def pairs(self) -> list[tuple[str, "Part"]]:
        return [(key, self[key]) for key in self._shaped(dict, "a mapping of keys to values")]

    def items(self) -> list["Part"]:
        items = [self._child(index, item) for index, item in enumerate(self._shaped(list, "a list"))]
        self.asked.update(item.path for item in items)
        return items

    def text(self) -> str:
        return str(self._shaped(str, "one value, not a list or a mapping"))

    def required(self) -> str:
        if not self.text():
            raise self.error("is required")
        return self.text()

    def labels(self) -> dict[str, str]:
        return {key: part.text() for key, part in self.pairs()}

    def gpus(self, per_unit: Fraction = Fraction(1)) -> Fraction:
        if not self.text():
            raise self.error("needs a number")
        try:
            return parse_quantity(self.text()) * per_unit
        except ValueError as error:
            raise self.error(f"{error}{_hint(self.text())}") from None

    def unread(self) -> Iterator["Part"]:
        pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        for key, value in pairs:
            if (*self.path, key) not in self.asked:
                if value:
                    yield self._child(key, value)
            elif isinstance(value, dict | list):
                yield from self._child(key, value).unread()

    @property
    def place(self) -> str:
        return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:120]}" for step in self.path).lstrip(".")

    @property
    def where(self) -> str:
        return ", ".join(filter(None, [self.file, f"line {self.note('').line}"]))

    def note(self, text: str) -> Note:
        return Note(text, self.file, self.document.line_of((*self.start, *self.path)), self.title, self.place)

    def error(self, cause: str) -> BadInputError:
        return BadInputError(self.note(cause))

    def _child(self, step: str | int, value: Any) -> "Part":
        return Part(value, self.file, self.document, self.start, (*self.path, step), self.title, self.asked)

    def _shaped(self, kind: type, description: str) -> Any:
        if self.value is not None and not isinstance(self.value, kind):
            raise self.error(f"must be {description}")
        return kind() if self.value is None else self.value


def _hint(value: str) -> str:
    return f"; {_RENDER}" if re.search("[{$]", value) else ""


def name_of(item: Part) -> str:
    return item["metadata"]["name"].required()


def is_namespace(name: str) -> bool:
    return bool(_NAMESPACE.fullmatch(name))


def namespace_of(item: Part) -> str:
    part = item["metadata"]["namespace"]
    if not part.text():
        raise part.error("is required; add it, or give what kubectl get or kustomize build prints")
    if not is_namespace(part.text()):
        raise part.error(f"{part.text()[:80]!r} is not a namespace name{_hint(part.text())}")
    return part.text()


def kind_of(item: Part) -> str:
    kind = item.value.get("kind") if isinstance(item.value, dict) else None
    return kind if isinstance(kind, str) else ""


@lru_cache(maxsize=64)
def _letters(kind: str) -> str:
    return re.sub("[^a-z]", "", unicodedata.normalize("NFKC", kind).lower())


def _as_one_escape(pair: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(json.loads(b'"%s"' % pair[0]))


def _as_bytes(file: File) -> bytes:
    return file.data.encode(errors="surrogatepass") if isinstance(file.data, str) else file.data


def within_limits(files: Iterable[File]) -> Iterator[File]:
    size = 0
    for count, file in enumerate(files, start=1):
        size += len(_as_bytes(file))
        if count > MAX_FILES or size > MAX_BYTES:
            cause = f"the input is limited to {MAX_FILES:,} files and {MAX_BYTES // 2**20} MiB in all"
            raise BadInputError(Note(cause, file.name))
        yield file


def check_notes(notes: list[Note]) -> None:
    if len(notes) > MAX_NOTES:
        cause = f"the input needs more than {MAX_NOTES:,} notes; remove what is not about GPU quotas"
        raise BadInputError(replace(notes[-1], text=cause))


def check_result(sections: Json) -> None:
    """Before it is validated and written, which take far longer than this."""
    if yaml_text.count_values(sections, MAX_RESULT_VALUES) > MAX_RESULT_VALUES:
        cause = f"would have more than {MAX_RESULT_VALUES:,} values; import the input in parts"
        raise BadInputError(Note(cause, object=RESULT))


def read_objects(files: Iterable[File]) -> list[Part]:
    objects: list[Part] = []
    values = 0
    for file in within_limits(files):
        data = _as_bytes(file)
        try:
            documents = yaml_text.read_documents(_SURROGATE_PAIR.sub(_as_one_escape, data))
        except InvalidPolicyError as error:
            problem = error.problems[0]
            cause = f"{problem.cause}; {_RENDER}" if b"{{" in data else problem.cause
            raise BadInputError(Note(cause, file.name, problem.line)) from None
        for document in documents:
            values += document.values
            objects += islice(_unwrap(Part(document.value, file.name, document)), MAX_OBJECTS + 1)
            if len(objects) > MAX_OBJECTS or values > yaml_text.MAX_VALUES:
                cause = f"the input is limited to {MAX_OBJECTS:,} objects and {yaml_text.MAX_VALUES:,} values in all"
                raise BadInputError(Note(cause, file.name))
    return objects


def _unwrap(part: Part, inherited: Json | None = None) -> Iterator[Part]:
    kind = kind_of(part)
    if isinstance(part.value, list):
        for item in part.items():
            yield from _unwrap(item, inherited)
    elif kind.endswith("List") and "items" in part.value:
        # The API server leaves the kind off the items of a ResourceQuotaList.
        of_items = {"apiVersion": part.value.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _unwrap(part["items"], None if kind == "List" else of_items)
    elif part:
        value = inherited | part.value if inherited and isinstance(part.value, dict) else part.value
        item = Part(value, part.file, part.document, start=part.path)
        yield replace(item, title=_title(item))


def _title(item: Part) -> str:
    if not (kind := kind_of(item)):
        return ""
    metadata = item.value.get("metadata")
    names = map(metadata.get, ("namespace", "name")) if isinstance(metadata, dict) else ()
    return f"{kind[:80]} {'/'.join(name[:253] for name in names if name and isinstance(name, str))}".strip()


def gpus_per_unit(resource: str) -> Fraction | None:
    if found := _DEVICE_CLASS.fullmatch(resource):
        return Fraction(1) if (found[1] or found[2]) in _WHOLE_CARD_CLASSES else None
    known = built_in(resource)
    return known.gpus_per_unit if known else None


def total(gpus: Mapping[Any, Fraction]) -> Fraction:
    return sum(gpus.values(), Fraction())


def shown(gpus: Fraction) -> str:
    return show(to_amount(gpus))


def row(model: str, limit: Fraction | None, guaranteed: Fraction | None = None) -> Json:
    """A limit that is absurdly large, as people write for none, becomes the largest allowed."""
    numbers = {"guaranteed": guaranteed or None, "limit": limit}
    return {"model": model} | {key: to_gpus(to_amount(gpus)) for key, gpus in numbers.items() if gpus is not None}


def depths(parents: Mapping[str, str], places: Mapping[str, Part]) -> dict[str, int]:
    """How many ancestors each has. `parents` lacks those at the top."""
    result = {}
    for name, place in places.items():
        depth, above = 0, name
        while above in parents:
            depth, above = depth + 1, parents[above]
            if depth >= MAX_DEPTH:
                raise place.error(f"its parents form a cycle, or nest more than {MAX_DEPTH} deep")
        result[name] = depth
    return result


class Draft:
    def __init__(self, objects: list[Part]) -> None:
        self.objects = objects
        self.sections: Json = {}
        self.notes: list[Note] = []
        self._taken: set[int] = set()
        self._names: set[tuple[str, str]] = {("models", ANY)}
        self._owners: dict[str, str] = {}
        self._sources: dict[Path, Part] = {}
        self._embedded_values = 0

    def embedded(self, part: Part) -> list[Part]:
        """The documents in a text, as a ConfigMap holds them."""
        try:
            documents = yaml_text.read_documents(part.text(), MAX_EMBEDDED_VALUES)
        except InvalidPolicyError as error:
            raise part.error(f"in this text, {error}") from None
        self._embedded_values += sum(document.values for document in documents)
        if self._embedded_values > MAX_EMBEDDED_VALUES:
            raise part.error(f"the texts in ConfigMaps are limited to {MAX_EMBEDDED_VALUES:,} values in all")
        return [replace(part, value=document.value, asked=set()) for document in documents]

    def take(self, kind: str, *groups: str, namespaced: bool = False) -> list[Part]:
        """The objects of this kind, each once. With no groups, those of the core API."""
        found: dict[tuple[str, str | int], Part] = {}
        for item in self.objects:
            if _letters(kind_of(item)[:80]) != kind.lower():
                continue
            if item["apiVersion"].required().rpartition("/")[0] not in (groups or ("",)):
                continue
            if kind_of(item) != kind:  # skipping it would lose a limit
                raise item["kind"].error(f"must be spelt {kind}")
            self.use(item)
            name = id(item) if item["metadata"]["generateName"] else name_of(item)
            first = found.setdefault((namespace_of(item) if namespaced else "", name), item)
            if first.value.get("spec") != item.value.get("spec"):
                raise item.error(f"is given twice, and differs from the first ({first.where})")
            if first is not item:
                self.note(item, f"skipped: it repeats the first ({first.where})")
        return list(found.values())

    def use(self, item: Part) -> None:
        self._taken.add(id(item))

    def unused(self) -> list[Part]:
        return [item for item in self.objects if id(item) not in self._taken]

    def nothing_found(self, wanted: str) -> BadInputError:
        kinds = dict.fromkeys(
            f"{kind[:80]} ({item.value.get('apiVersion')!s:.80})" for item in self.objects if (kind := kind_of(item))
        )
        others = f", only {', '.join(list(kinds)[:10])}" if kinds else ""
        files = {item.file for item in self.objects}
        return BadInputError(Note(f"the input holds no {wanted}{others}", files.pop() if len(files) == 1 else ""))

    def note(self, part: Part | None, text: str) -> None:
        self.notes.append(part.note(text) if part is not None else Note(text))
        check_notes(self.notes)

    def note_unread(self, item: Part) -> None:
        """Call it once an object has been read."""
        body = {key: value for key, value in item.value.items() if key not in _ENVELOPE}
        self.note_all(list(replace(item, value=body).unread()), "left out: no equivalent here")

    def note_all(self, parts: list[Part], text: str) -> None:
        if parts:
            places = [part.place for part in parts[:_PLACES_NAMED]]
            more = f" and {len(parts) - len(places):,} more" if len(parts) > len(places) else ""
            self.notes.append(replace(parts[0].note(text), field=", ".join(places) + more))

    def gpus_in(self, resources: Part) -> Gpus:
        return self.gpus_of(resources.pairs())

    def gpus_of(self, pairs: Iterable[tuple[str, Part]]) -> Gpus:
        gpus, others = {}, []
        for resource, part in pairs:
            if per_unit := gpus_per_unit(resource):
                gpus[resource] = part.gpus(per_unit)
                if gpus[resource] > MAX_GPUS:
                    self.note(part, f"lowered to {MAX_GPUS:,} GPUs, the largest number here")
            else:
                others.append(part)
        self.note_all(others, "left out: not a resource that counts as GPUs")
        return gpus

    def can_guarantee(self, gpus: Fraction) -> bool:
        """People write a huge number for no limit. Such guarantees would not fit under the largest limit here."""
        if gpus > MAX_GPUS:
            self.note(
                None, f"the quotas add up to more than {MAX_GPUS:,} GPUs: limits stop there, and none is guaranteed"
            )
        return gpus <= MAX_GPUS

    def note_pooling(self, part: Part, limited: Collection[str], known: Collection[str]) -> None:
        """A limit here is on GPUs, by whichever resource a pod asks for them. `known` are all those in the input."""
        if len(limited) > 1:
            self.note(part, f"the limits on {', '.join(sorted(limited))} are added up, and any of them may use the sum")
        if limited and (others := sorted(set(known) - set(limited))):
            self.note(part, f"gives no amount for {', '.join(others[:10])}, which will count against the same limit")

    def add(self, section: str, wanted: str, source: Part | None = None, *, suffix: str = "") -> Json:
        """A new object, under the nearest name that is valid here and free."""
        clean = re.sub(r"[^-A-Za-z0-9_.]+", "-", wanted).strip("-_.")
        digest = hashlib.sha256(wanted.encode(errors="replace")).hexdigest()[:6]
        stem = clean[: _LONGEST_NAME - 12].rstrip("-_.") or "unnamed"
        choices = [clean, *([f"{clean}-{suffix}"] if clean and suffix else []), f"{stem}-{digest}"]
        free = (
            name for name in choices if 0 < len(name) <= _LONGEST_NAME and (section, name.lower()) not in self._names
        )
        name = next(free, f"{stem}-{len(self._names)}")
        self._names.add((section, name.lower()))
        if name != wanted and source is not None:
            self.note(source, f"is called {name} under {section}, since {wanted[:80]!r} is taken or not a valid name")
        if source is not None:
            self._sources[section, name] = source
        item: Json = {"name": name}
        self.sections.setdefault(section, []).append(item)
        if len(self.sections[section]) > MAX_TEAMS:
            raise BadInputError(Note(f"has more than {MAX_TEAMS:,} items", object=RESULT, field=section))
        return item

    def give_namespace(self, team: Json, namespace: str, source: Part) -> None:
        """The first to ask gets it."""
        if namespace not in self._owners:
            self._owners[namespace] = team["name"]
            team.setdefault("namespaces", []).append(namespace)
            self._sources["teams", team["name"], "namespaces", len(team["namespaces"]) - 1] = source
        elif (owner := self._owners[namespace]) != team["name"]:
            self.note(source, f"left out: a namespace has one team here, and {namespace} is in {owner}")

    def place_of(self, path: Path, text: str) -> Note | None:
        source = self._sources.get(path, self._sources.get(path[:2]))
        return None if source is None else source.note(text)

    def give_other_namespaces(self, team: Json) -> None:
        # The pattern * would tie with every other team's pattern or selector, and leave their namespaces with no team.
        self.sections["settings"] = {"unassignedNamespaces": {"team": team["name"]}}
