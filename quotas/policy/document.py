"""The policy document: `kind: Policy`, `apiVersion: gpuquota.io/v1`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from quotas.common import yaml_text
from quotas.policy.patches import Change
from quotas.policy.spec import InvalidPolicyError, Path, Policy, Problem, name_of, parse_policy

HEADER = {"apiVersion": "gpuquota.io/v1", "kind": "Policy"}

MAX_ROWS = 40_000  # quotas, members, budgets, taints and prices together, with the teams
ROWS_OF_A_TEAM = 4  # it has an audit entry, a history and a source besides
ROOM_TO_EDIT = 5000  # values, or rows

_ROW_KEYS = {"quotas": 1, "members": 1, "budgets": 2, "taints": 1, "prices": 1}  # what each item counts as
# Keys whose default lifts a restriction. A template's unset variable must not do that.
_NEVER_BLANK = {"limit": "no limit", "teams": "every team", "unassignednamespaces": "allow"}


@contextmanager
def read(data: bytes | str, stored: Callable[[], Policy] = Policy) -> Iterator[Policy]:
    """The patch in a document. Problems raised inside the block get their line numbers too.

    Many documents may add up to a `stored` policy that is over the limits for one. Its export can still be edited.
    """
    exported = as_document(stored()) if len(data) > yaml_text.MAX_VALUES else {}  # a shorter text is no such export
    most_values = max(yaml_text.MAX_VALUES, yaml_text.count_values(exported) + ROOM_TO_EDIT)
    documents = yaml_text.read_documents(data, most_values)
    if len(documents) > 1:
        raise InvalidPolicyError(
            [Problem((), "a file holds one policy, and a second starts here", documents[1].line_of(()))]
        )
    document = documents[0] if documents else yaml_text.Document()
    try:
        body = _without_header(document.value)
        check_rows(body, max(MAX_ROWS, _count_rows(exported) + ROOM_TO_EDIT))
        patch = parse_policy(body)
        _refuse_blanks(document)
        yield patch
    except InvalidPolicyError as error:
        raise InvalidPolicyError(list(map(_Locator(document).located, error.problems))) from None


def check_rows(document: dict[str, Any], most: int = MAX_ROWS) -> None:
    """A row takes far longer to validate and store than a plain value."""
    if (count := _count_rows(document)) > most:
        rows = f"quotas, members, taints, prices, budgets (counted twice) and teams ({ROWS_OF_A_TEAM} times)"
        cause = f"has {count:,} {rows}, and the limit is {most:,}"
        raise InvalidPolicyError([Problem((), f"the document {cause}; split it into several")])


def _count_rows(document: dict[str, Any]) -> int:
    objects = (item for items in document.values() if isinstance(items, list) for item in items)
    pairs = (pair for item in objects if isinstance(item, dict) for pair in item.items())
    teams = sum(len(items) for key, items in document.items() if key.lower() == "teams" and isinstance(items, list))
    rows = sum(len(rows) * _ROW_KEYS.get(key.lower(), 0) for key, rows in pairs if isinstance(rows, list))
    return ROWS_OF_A_TEAM * teams + rows


def as_document(policy: Policy) -> dict[str, Any]:
    return {**HEADER, "settings": None, **policy.as_document()} | {
        "settings": policy.settings.model_dump(mode="json", by_alias=True)
    }


def write(policy: Policy) -> str:
    return yaml_text.write(as_document(policy))


def describe(change: Change) -> list[str]:
    sign = {"create": "+", "update": "~", "delete": "-"}[change.action]
    details = [
        f"    {key}: {inline(after)}" if change.before is None else f"    {key}: {inline(before)} -> {inline(after)}"
        for key, before, after in change.fields
    ]
    return [f"{sign} {change.key}", *(details if change.after is not None else ())]


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return "unset" if value is None else str(value)


def _without_header(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        start = " and ".join(f"`{key}: {expected}`" for key, expected in HEADER.items())
        raise InvalidPolicyError([Problem((), f"this is not a policy document, which starts with {start}")])
    body = dict(value)
    for key, expected in HEADER.items():
        given = body.pop(next((name for name in body if name.lower() == key.lower()), key), None)
        if str(given).lower() != expected.lower():
            found = f", not {given[:80]!r}" if isinstance(given, str) else ""
            raise InvalidPolicyError([Problem((key,), f"must be {expected}{found}")])
    return body


def _refuse_blanks(document: yaml_text.Document) -> None:
    for path in document.blanks:
        if len(path) > 1 and (meaning := _NEVER_BLANK.get(str(path[-1]).lower())):
            section, index, *rest = path
            name = name_of(document.value[section][index]) if isinstance(index, int) and section != "<<" else ""
            cause = f"has no value; write one, or null for {meaning}"
            raise InvalidPolicyError([Problem((section, name or index, *rest), cause)])


class _Locator:
    def __init__(self, document: yaml_text.Document) -> None:
        self._document = document
        self._indexes: dict[int, dict[str, int]] = {}  # by name, for each list that was searched

    def located(self, problem: Problem) -> Problem:
        """Of a fault's places, the one that the document gives: the others are only in the stored policy."""
        path = max((problem.path, *problem.also), key=lambda path: len(self._follow(path)) == len(path))
        return replace(problem, path=path, line=self._line_of(path))

    def _follow(self, path: Path) -> list[str | int]:
        """The keys and indexes along the path, as far as the document has it."""
        value, found = self._document.value, list[str | int]()
        for step in path:
            key = self._find(value, step)
            if key is None:
                break
            found.append(key)
            value = value[key]
        return found

    def _line_of(self, path: Path) -> int | None:
        found = self._follow(path)
        if len(found) < min(len(path), 2) and len(path) > 1:
            return None  # the object is only in the stored policy
        return self._document.line_of(tuple(found)) if found else None

    def _find(self, value: Any, step: str | int) -> str | int | None:
        if isinstance(value, dict):
            return step if step in value else next((key for key in value if key.lower() == str(step).lower()), None)
        if not isinstance(value, list):
            return None
        if isinstance(step, int):
            return step if step < len(value) else None
        if id(value) not in self._indexes:
            self._indexes[id(value)] = {name_of(item): index for index, item in enumerate(value)}
        return self._indexes[id(value)].get(step)
