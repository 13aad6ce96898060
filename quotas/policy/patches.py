"""Laying a patch over a policy, and the difference between two policies."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from quotas.policy.spec import NAMED_SECTIONS, SINGLE_SECTIONS, InvalidPolicyError, Policy, Problem, Settings, Spec


class Key(NamedTuple):
    """Names one object of the policy."""

    section: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.section.removesuffix('s')} {self.name}" if self.name else self.section


@dataclass(frozen=True)
class Change:
    """One object before and after, in the document's form. None means that it does not exist."""

    key: Key
    before: dict[str, Any] | None
    after: dict[str, Any] | None

    @property
    def action(self) -> str:
        return "create" if self.before is None else "delete" if self.after is None else "update"

    @property
    def fields(self) -> list[tuple[str, Any, Any]]:
        """Each key that differs, with its old and new value."""
        before, after = self.before or {}, self.after or {}
        keys = [key for key in {**after, **before} if key != "name"]
        return [(key, before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)]


def objects_of(policy: Policy) -> dict[Key, Spec]:
    """Every object that the policy, or patch, gives."""
    objects: dict[Key, Spec] = {
        Key(section): getattr(policy, section) for section in SINGLE_SECTIONS if section in policy.model_fields_set
    }
    for section in NAMED_SECTIONS:
        objects.update({Key(section, item.name): item for item in getattr(policy, section)})
    return objects


def policy_of(objects: Mapping[Key, Spec]) -> Policy:
    ordered = sorted(objects.items())
    sections: dict[str, Any] = {
        section: tuple(item for key, item in ordered if key.section == section) for section in NAMED_SECTIONS
    }
    sections |= {section: objects.get(Key(section), kind()) for section, kind in SINGLE_SECTIONS.items()}
    return Policy.model_construct(**sections)


def merge(policy: Policy, patch: Policy, remove: Collection[Key] = ()) -> Policy:
    """Set the keys that the patch gives, leave the others, and drop the objects in `remove`."""
    _refuse_repeats(patch)
    objects = {key: item for key, item in objects_of(policy).items() if key not in remove}
    for key, given in objects_of(patch).items():
        values = {name: getattr(given, name) for name in given.model_fields_set}
        objects[key] = objects[key].model_copy(update=values) if key in objects else given
    return policy_of(objects)


def difference(old: Policy, new: Policy) -> list[Change]:
    before, after = objects_of(old), objects_of(new)
    touched = (key for key in {**after, **before} if before.get(key) is not after.get(key))
    changes = (Change(key, _document(before.get(key)), _document(after.get(key))) for key in touched)
    return [change for change in changes if change.before != change.after]


def version_of(item: Spec) -> str:
    """Changes whenever the object does."""
    return hashlib.sha256(json.dumps(item.as_document(), sort_keys=True).encode()).hexdigest()[:20]


def keys_given(item: Spec) -> set[str]:
    return {str(type(item).model_fields[name].alias) for name in item.model_fields_set - {"name"}}


def _document(item: Spec | None) -> dict[str, Any] | None:
    if isinstance(item, Settings):
        return item.model_dump(mode="json", by_alias=True)
    return None if item is None else item.as_document()


def _refuse_repeats(patch: Policy) -> None:
    names = Counter(Key(section, item.name) for section in NAMED_SECTIONS for item in getattr(patch, section))
    if problems := [Problem(tuple(key), "is given twice") for key, count in names.items() if count > 1]:
        raise InvalidPolicyError(problems)
