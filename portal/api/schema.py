"""Tells drf-spectacular what an operation declares. It makes the OpenAPI document from that."""

import inspect
from http import HTTPStatus
from typing import Any

from django import forms
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from portal.api.errors import CODES, Error
from portal.api.inputs import JSON, YAML
from portal.api.operations import Operation

Json = dict[str, Any]

_MATCH = "The ETag that you read, or `*` for whichever version is there."
IF_MATCH = OpenApiParameter("If-Match", str, "header", required=True, description=_MATCH)
OPTIONAL_IF_MATCH = OpenApiParameter("If-Match", str, "header", description=_MATCH)
ETAG = OpenApiParameter("ETag", str, "header", description="The version, for If-Match.", response=[200, 201])
ANY_OBJECT = {"type": "object"}


class _Bearer(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "quotas.accounts.authentication.BearerToken"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> Json:
        return {"type": "http", "scheme": "bearer"}


class OperationSchema(AutoSchema):
    @property
    def operation(self) -> Operation:
        found: Operation = getattr(self.view, self.method.lower())
        return found

    def get_operation_id(self) -> str:
        return self.operation.function.__name__

    def get_summary(self) -> str:
        return (inspect.getdoc(self.operation.function) or "").partition("\n\n")[0].removesuffix(".")

    def get_description(self) -> str:  # type: ignore[override]
        return (inspect.getdoc(self.operation.function) or "").partition("\n\n")[2]

    def get_override_parameters(self) -> list[Any]:
        found = [_parameter(name, field) for name, field in self.operation.list_fields.items()]
        return [*found, options] if (options := self.operation.takes.get("options")) else found

    def get_request_serializer(self) -> Any:
        return {JSON: body} if (body := self.operation.takes.get("body")) else None

    def get_response_serializers(self) -> Any:
        operation = self.operation
        statuses = {operation.status: HTTPStatus(operation.status).phrase}
        if "options" in operation.takes and "dry_run" in operation.takes["options"].model_fields:
            statuses.setdefault(200, "A dry run")
        replies = {
            (status, kind): OpenApiResponse((operation.reply or ANY_OBJECT) if kind in (JSON, YAML) else bytes, text)
            for status, text in statuses.items()
            for kind in operation.media_types
        }
        return replies | {(status, JSON): OpenApiResponse(Error, f"`{CODES[status]}`") for status in self._errors()}

    def get_operation(self, *arguments: Any, **keywords: Any) -> Json | None:
        found = super().get_operation(*arguments, **keywords)
        if found and "requestBody" in found and "body" not in self.operation.takes:
            found["requestBody"]["required"] = True  # drf-spectacular infers this only from a required key
        return found

    def _errors(self) -> list[int]:
        parameters = self.get_override_parameters()
        applies = {
            (400,): True,
            (401, 403, 404, 503): self.view.authentication_classes,
            (409,): self.method != "GET",
            (411, 413, 415): self.get_request_serializer(),
            (412, 428): IF_MATCH in parameters,
            (412,): OPTIONAL_IF_MATCH in parameters,
        }
        return sorted(status for statuses, possible in applies.items() if possible for status in statuses)


def tidy(result: Json, **_: Any) -> Json:
    """Client generators name types after the titles that pydantic gives to fields. A query string has no null."""
    for component in result["components"]["schemas"].values():
        for field in component.get("properties", {}).values():
            field.pop("title", None)
    for operation in (operation for path in result["paths"].values() for operation in path.values()):
        for parameter in operation.get("parameters", ()):
            parameter["schema"].pop("title", None)
            parameter["schema"] = parameter["schema"].get("anyOf", [parameter["schema"]])[0]
    return result


def _parameter(name: str, field: forms.Field) -> OpenApiParameter:
    schema: Json
    if isinstance(field, forms.ChoiceField):
        schema = {"type": "string", "enum": [value for value, _ in field.widget.choices if value]}
    elif isinstance(field, forms.IntegerField):
        schema = {"type": "integer", "minimum": field.min_value, "maximum": field.max_value}
    elif isinstance(field, forms.DateField):
        schema = {"type": "string", "format": "date"}
    else:
        schema = {"type": "string", "maxLength": getattr(field, "max_length", None)}
    schema = {key: value for key, value in schema.items() if value is not None}
    return OpenApiParameter(name, schema, description=field.help_text)
