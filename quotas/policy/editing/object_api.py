"""The policy, one object at a time. Every section is edited in the same way."""

from functools import cache
from typing import Any

from django.http import QueryDict
from django.urls import URLPattern, path
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, ConfigDict, create_model
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.errors import HttpError, invalid
from portal.api.inputs import JSON, etag, matched_version, read_json
from portal.api.operations import Operation, operation, route
from portal.api.schema import ETAG, IF_MATCH
from portal.api.shapes import Shape, described, page_of, read_from
from quotas.access.rules import Viewer
from quotas.common.paging import paginate
from quotas.ledger import state
from quotas.policy import spec as policy
from quotas.policy.editing import objects
from quotas.policy.editing.outcome_api import DryRun, EditOptions, Outcome, report
from quotas.policy.patches import Key, version_of

SPECS: dict[str, type[policy.Spec]] = {
    **policy.SINGLE_SECTIONS,
    "resources": policy.Resource,
    "models": policy.GpuModel,
    "teams": policy.Team,
    "pools": policy.Pool,
}


class StoredObject(Shape):
    version: str = described("The ETag without its quotes.")
    managed_by: dict[str, str] = read_from(
        "managed", "The source of each key of `spec` that can be changed only there. `name` means it cannot be deleted."
    )


@cache
def stored(section: str) -> type[StoredObject]:
    spec = SPECS[section]
    return create_model(f"Stored{spec.__name__}", __base__=StoredObject, spec=(spec, read_from("item")))


def section_routes(section: str, name: str = "<str:name>", listing: Operation | None = None) -> list[URLPattern]:
    whole = route(get=listing or list_objects(section), post=create_object(section))
    one = route(get=get_object(section), patch=update_object(section), delete=delete_object(section))
    return [path(f"{section}/", whole), path(f"{section}/{name}/", one)]


def list_objects(section: str) -> Operation:
    @extend_schema(operation_id=f"list_{section}", summary=f"List the {section} in the policy")
    @operation(page_of(stored(section)))
    def answer(viewer: Viewer, query: QueryDict) -> object:
        return paginate(query, objects.read_section(viewer, section))

    return answer


def create_object(section: str) -> Operation:
    @extend_schema(**_names("create", section), request={JSON: SPECS[section]}, parameters=[ETAG])
    @operation(Outcome, status=201)
    def answer(request: Request, viewer: Viewer, options: EditOptions) -> Response:
        outcome = objects.create_object(viewer, section, read_json(request), **options.model_dump())
        if options.dry_run:
            return Response(report(outcome, dry_run=True))
        (change,) = outcome.changes
        headers = etag(_version(section, change.after)) | {"Location": f"{request.path}{change.key.name}/"}
        return Response(report(outcome, dry_run=False), status=201, headers=headers)

    return answer


def get_object(section: str) -> Operation:
    @extend_schema(**_names("get", section), parameters=[ETAG])
    @operation(stored(section))
    def answer(viewer: Viewer, name: str = "") -> Response:
        found = objects.read_object(viewer, Key(section, name))
        return Response(stored(section).dump(found), headers=etag(found.version))

    return answer


def update_object(section: str) -> Operation:
    @extend_schema(
        **_names("update", section),
        description="Sets the keys that are given and leaves the others. A list is replaced whole; null restores the "
        "default.",
        request={JSON: _patch_of(SPECS[section])},
        parameters=[IF_MATCH, ETAG],
    )
    @operation(Outcome)
    def answer(request: Request, viewer: Viewer, options: EditOptions, name: str = "") -> Response:
        key = Key(section, name)
        current, version = _versions(request, viewer, key)
        values = read_json(request)
        if name and values.get("name", name) != name:
            raise invalid("name", "cannot be changed")
        outcome = objects.update_object(viewer, key, values, version=version, **options.model_dump())
        if outcome.changes and not options.dry_run:  # not read again, which might give someone else's later version
            current = _version(section, outcome.changes[0].after)
        return Response(report(outcome, dry_run=options.dry_run), headers=etag(current))

    return answer


def delete_object(section: str) -> Operation:
    @extend_schema(**_names("delete", section), parameters=[IF_MATCH])
    @operation(Outcome)
    def answer(request: Request, viewer: Viewer, options: DryRun, name: str) -> Response:
        key = Key(section, name)
        _, version = _versions(request, viewer, key)
        outcome = objects.delete_object(viewer, key, version=version, **options.model_dump())
        return Response(report(outcome, dry_run=options.dry_run))

    return answer


def _versions(request: Request, viewer: Viewer, key: Key) -> tuple[str, str]:
    """The object's, and the one that the edit was made from."""
    objects.require_editor(viewer, state.current_snapshot().policy_index, key)
    current = objects.read_object(viewer, key).version
    if (version := matched_version(request, current)) is None:
        raise HttpError(428, "Send the object's ETag in If-Match, or * to change whichever version is there.")
    return current, version


def _version(section: str, document: object) -> str:
    return version_of(SPECS[section].model_validate(document))


def _patch_of(spec: type[policy.Spec]) -> type[BaseModel]:
    def loosen(schema: dict[str, Any]) -> None:
        """With defaults in the schema, a generated client would send them and reset the keys."""
        schema.pop("required", None)
        for field in schema["properties"].values():
            field.pop("default", None)

    return type(f"{spec.__name__}Patch", (spec,), {"model_config": ConfigDict(json_schema_extra=loosen)})


def _names(verb: str, section: str) -> dict[str, Any]:
    noun, article = (section, "the") if section in policy.SINGLE_SECTIONS else (section.removesuffix("s"), "a")
    return {"operation_id": f"{verb}_{noun}", "summary": f"{verb.title()} {article} {noun}"}


urlpatterns = [
    *(path(f"{name}/", route(get=get_object(name), patch=update_object(name))) for name in policy.SINGLE_SECTIONS),
    *section_routes("models"),
    *section_routes("resources", "<path:name>"),
    *section_routes("pools"),
]
