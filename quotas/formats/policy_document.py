"""The policy document: `kind: Policy`, `apiVersion: gpuquota.io/v1`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from quotas.formats import yaml_text
from quotas.rules.patches import Change
from quotas.rules.policy import InvalidPolicyError, Path, Policy, Problem, name_of, parse_policy

HEADER = {"apiVersion": "gpuquota.io/v1", "kind": "Policy"}

# Keys whose default lifts a restriction. A template's unset variable must not do that.
_NEVER_BLANK = {"limit": "no limit", "teams": "every team", "unassignednamespaces": "allow"}


@contextmanager
def read(data: bytes | str) -> Iterator[Policy]:
    """The patch in a document. Problems raised inside the block get their line numbers too."""
    documents = yaml_text.read_documents(data)
    if len(documents) > 1:
        raise InvalidPolicyError(
            [Problem((), "a file holds one policy, and a second starts here", documents[1].lines[()])]
        )
    document = documents[0] if documents else yaml_text.Document()
    try:
        patch = parse_policy(_without_header(document.value))
        _refuse_blanks(document)
        yield patch
    except InvalidPolicyError as error:
        raise InvalidPolicyError([_located(document, problem) for problem in error.problems]) from None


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


def _located(document: yaml_text.Document, problem: Problem) -> Problem:
    """Of a fault's places, the one that the document gives: the others are only in the stored policy."""
    path = max((problem.path, *problem.also), key=lambda path: len(_follow(document, path)) == len(path))
    return replace(problem, path=path, line=_line_of(document, path))


def _follow(document: yaml_text.Document, path: Path) -> list[str | int]:
    """The keys and indexes along the path, as far as the document has it."""
    value, found = document.value, list[str | int]()
    for step in path:
        key = _find(value, step)
        if key is None:
            break
        found.append(key)
        value = value[key]
    return found


def _line_of(document: yaml_text.Document, path: Path) -> int | None:
    found = _follow(document, path)
    if len(found) < min(len(path), 2) and len(path) > 1:
        return None  # the object is only in the stored policy
    while found and tuple(found) not in document.lines:  # reached through an alias
        found.pop()
    return document.lines[tuple(found)] if found else None


def _find(value: Any, step: str | int) -> str | int | None:
    if isinstance(value, dict):
        return step if step in value else next((key for key in value if key.lower() == str(step).lower()), None)
    if not isinstance(value, list):
        return None
    if isinstance(step, int):
        return step if step < len(value) else None
    named = [index for index, item in enumerate(value) if name_of(item) == step]
    return named[-1] if named else None
