"""Reading a request's body, query string and If-Match header, within bounds."""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

import pydantic
from rest_framework.request import Request

from portal.api.errors import HttpError, from_pydantic, invalid
from portal.api.shapes import Input

JSON = "application/json"
YAML = "application/yaml"
MAX_DEPTH = 32
MAX_JSON_BYTES = 2**20
MAX_JSON_ITEMS = 10_000  # in one list or object; each may be a fault that has to be described

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_YAML_TYPES = (YAML, "application/x-yaml", "text/yaml", JSON)  # JSON is YAML too
# A proxy that compresses a reply weakens its ETag, or adds to it.
_ETAG = re.compile(r'(?:W/)?"?(\w+)(?:-(?:gzip|br|deflate|zstd))?"?')

Given = TypeVar("Given", bound=Input)


def check_query(request: Request, known: Collection[str]) -> None:
    for name, values in request.query_params.lists():
        if name not in known:
            raise invalid(name[:80], f"is not a parameter here; this route takes {', '.join(known) or 'none'}")
        if len(values) > 1:
            raise invalid(name, "is given twice")
        if UNSTORABLE.search(values[0]):
            raise invalid(name, "holds a NUL character")


def read_options(request: Request, shape: type[Given]) -> Given:
    try:
        return shape.model_validate(request.query_params.dict())
    except pydantic.ValidationError as error:
        raise from_pydantic(error) from None


def read_body(request: Request, shape: type[Given]) -> Given:
    try:
        return shape.model_validate_json(json.dumps(read_json(request)), strict=True)
    except pydantic.ValidationError as error:
        raise from_pydantic(error) from None


def read_json(request: Request) -> dict[str, Any]:
    """No body at all is an empty object."""
    data = _read(request, [JSON], MAX_JSON_BYTES)
    try:
        value = json.loads(data or b"{}", parse_constant=_refuse_constant)
    except RecursionError:
        raise invalid("", f"the body is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise invalid("", f"the body is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise invalid("", "the body must be a JSON object")
    _check_width(value, "")
    for key, item in value.items():
        _check_value(key, "", 1)
        _check_value(item, key[:80], 1)
    return value


def read_yaml(request: Request, limit: int) -> bytes:
    """Unparsed, so that its reader can name lines."""
    return _read(request, _YAML_TYPES, limit)


def matched_version(request: Request, current: str) -> str | None:
    """The version in If-Match, for the service to check under its lock. Of several, the current one if it is there."""
    header = request.headers.get("If-Match", "").strip()
    if header in ("", "*"):
        return header or None
    versions = [found[1] for tag in header.split(",") if (found := _ETAG.fullmatch(tag.strip()))]
    return current if current in versions else "none"


def etag(version: str) -> dict[str, str]:
    return {"ETag": f'"{version}"'}


def _read(request: Request, media_types: Collection[str], limit: int) -> bytes:
    length = request.headers.get("Content-Length", "")
    if not length and "Transfer-Encoding" in request.headers:  # Django would read it as empty
        raise HttpError(411, "Send the body with a Content-Length, not in chunks.")
    if not length.isdecimal() or not int(length):
        return b""
    if request.content_type.partition(";")[0].strip().lower() not in media_types:
        raise HttpError(
            415, f"The Content-Type must be {' or '.join(kind for kind in (YAML, JSON) if kind in media_types)}."
        )
    if int(length) > limit:
        raise HttpError(413, f"The body is larger than {limit:,} bytes.")
    return request.body


def _check_value(value: Any, place: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise invalid(place, f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str) and UNSTORABLE.search(value):
        raise invalid(place, "holds a NUL character or half of a surrogate pair")
    if isinstance(value, dict | list):
        _check_width(value, place)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_value(item, place, depth + 1)


def _check_width(items: Collection[Any], place: str) -> None:
    if len(items) > MAX_JSON_ITEMS:
        raise invalid(place, f"{'has' if place else 'the body has'} more than {MAX_JSON_ITEMS:,} items in one place")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
