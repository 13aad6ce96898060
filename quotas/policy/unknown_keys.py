"""Keys that a newer release has stored in the policy. This one reads past them, and keeps them when it saves."""

from functools import cache
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from quotas.policy.spec import Budget, HotValue, Spec, Taint

Document = dict[str, Any]


class _Key(NamedTuple):
    kind: type[Spec] | None  # of the mapping, or the list of mappings, that it holds
    is_section: bool  # a mapping that is there, with its defaults, even if the key is not


def known_part(kind: type[Spec], stored: Document) -> Document:
    """An item that means nothing without its unknown keys is left out whole."""
    known = {}
    for name, value in stored.items():
        if (key := _keys_of(kind).get(name)) is None:
            continue
        if key.kind and isinstance(value, list):
            value = [known_part(key.kind, item) for item in value if not _is_foreign(key.kind, item)]
        elif key.kind and isinstance(value, dict):
            value = known_part(key.kind, value)
        known[name] = value
    return known


def with_unknown(kind: type[Spec], new: Document, stored: Document) -> Document:
    """What to store in place of `stored`. The unknown keys of an item that was removed go with it."""
    merged = dict(new)
    for name, old in stored.items():
        if (key := _keys_of(kind).get(name)) is None:
            merged[name] = old
        elif key.kind and isinstance(old, list):
            if items := _merge_items(key.kind, list(new.get(name, ())), old):
                merged[name] = items
        elif key.kind and isinstance(old, dict) and (key.is_section or isinstance(new.get(name), dict)):
            section = with_unknown(key.kind, new.get(name, {}), old)
            if section:
                merged[name] = section
    return merged


def _merge_items(kind: type[Spec], new: list[Document], stored: list[Document]) -> list[Document]:
    """Items that are unchanged are paired first, and then those that were edited."""
    if all(known_part(kind, item) == item for item in stored):
        return new
    foreign = [item for item in stored if _is_foreign(kind, item)]
    unpaired = [(kind.model_validate(known_part(kind, item)), item) for item in stored if item not in foreign]
    waiting, merged = dict(enumerate(map(kind.model_validate, new))), list(new)
    for likeness in (Spec.as_document, _subject):
        for index, item in list(waiting.items()):
            if pair := next((pair for pair in unpaired if likeness(pair[0]) == likeness(item)), None):
                merged[index] = with_unknown(kind, new[index], pair[1])
                unpaired.remove(pair)
                del waiting[index]
    return merged + foreign


def _subject(item: Spec) -> object:
    """What an item of a list is about, whatever its figures."""
    match item:
        case Budget():
            return item.period, item.cost is None
        case Taint():
            return item.key
        case HotValue():
            return item.time_range
    return getattr(item, "name", item)


def _is_foreign(kind: type[Spec], stored: Document) -> bool:
    if (known := known_part(kind, stored)) == stored:
        return False
    try:
        kind.model_validate(known)
    except ValidationError:
        return True
    return False


@cache
def _keys_of(kind: type[Spec]) -> dict[str, _Key]:
    fields = kind.model_fields.values()
    return {str(field.alias): _Key(_spec_in(field.annotation), isinstance(field.default, Spec)) for field in fields}


def _spec_in(annotation: Any) -> type[Spec] | None:
    if parts := get_args(annotation):
        return next(filter(None, map(_spec_in, parts)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Spec) else None
