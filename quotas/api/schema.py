"""The OpenAPI description of an operation, made from the classes that check and render it."""

import inspect
from http import HTTPStatus
from typing import Any

from django import forms
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from quotas.api.errors import CODES, Error
from quotas.api.inputs import JSON, YAML
from quotas.api.operations import Operation
from quotas.formats.tables import CSV, XLSX
from quotas.rules.amounts import MAX_GPUS

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_TEXT = {"type": "string"}
_FILES = {"csv": CSV, "xlsx": XLSX}


class _Bearer(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "quotas.api.authentication.BearerToken"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> Json:
        return {"type": "http", "scheme": "bearer"}


class _JsonSchema(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """Every decimal is one of the policy's numbers."""
        return {"type": "number", "minimum": 0, "maximum": MAX_GPUS}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class OperationSchema(AutoSchema):
    """drf-spectacular finds the routes, their arguments and their security. The operation says the rest."""

    def get_operation(self, *arguments: Any, **keywords: Any) -> Json | None:
        found = super().get_operation(*arguments, **keywords)
        assert found is not None
        operation: Operation = self.view.operations[self.method.lower()]  # type: ignore[attr-defined]
        summary, _, description = (inspect.getdoc(operation.function) or "").partition("\n\n")
        found |= {
            "operationId": operation.function.__name__,
            "summary": summary.removesuffix("."),
            "description": description,
            "parameters": [*found.get("parameters", ()), *_parameters(operation)],
            "responses": self._replies(operation) | self._errors(operation),
        }
        if body := operation.takes.get("body"):
            required = any(field.is_required() for field in body.model_fields.values())
            found["requestBody"] = {"required": required, "content": self._content({JSON: body})}
        elif operation.reads:
            found["requestBody"] = {"required": True, "content": self._content(dict(operation.reads))}
        return {key: value for key, value in found.items() if value}

    def get_request_serializer(self) -> None:
        return None

    def get_response_serializers(self) -> Any:
        return {}

    def _replies(self, operation: Operation) -> Json:
        options = operation.takes.get("options")
        formats = next((item["schema"]["enum"] for item in _parameters(operation) if item["name"] == "format"), ())
        files = {kind: {"schema": _TEXT | {"format": "binary"}} for name, kind in _FILES.items() if name in formats}
        media_types = [JSON, YAML] if "yaml" in formats else [JSON] if "json" in formats or not files else []
        content = self._content(dict.fromkeys(media_types, operation.reply)) | files
        headers = {"ETag": {"description": "The version, for If-Match.", "schema": _TEXT}} if operation.etag else {}
        replies = {operation.status: HTTPStatus(operation.status).phrase}
        if options and "dry_run" in options.model_fields:
            replies.setdefault(200, "A dry run")
        return {
            str(status): {"description": text, "content": content} | ({"headers": headers} if headers else {})
            for status, text in replies.items()
        }

    def _errors(self, operation: Operation) -> Json:
        statuses = {400}
        if self.view.authentication_classes:
            statuses |= {401, 403, 404, 503}
        if self.method != "GET":
            statuses |= {409}
        if operation.reads or "body" in operation.takes:
            statuses |= {411, 413, 415}
        if operation.if_match:
            statuses |= {412, 428} if operation.if_match == "required" else {412}
        content = self._content({JSON: Error})
        return {str(status): {"description": f"`{CODES[status]}`", "content": content} for status in sorted(statuses)}

    def _content(self, shapes: dict[str, type[BaseModel] | None]) -> Json:
        return {kind: {"schema": self._refer(shape) if shape else {"type": "object"}} for kind, shape in shapes.items()}

    def _refer(self, shape: type[BaseModel]) -> Json:
        schema = _schema_of(shape)
        for name, part in {**schema.pop("$defs", {}), shape.__name__: schema}.items():
            component = ResolvedComponent(name, ResolvedComponent.SCHEMA, part, name)  # type: ignore[no-untyped-call]
            self.registry.register_on_missing(component)
            assert self.registry[component].schema == part, f"two shapes are called {name}"
        return {"$ref": _REFERENCE.format(model=shape.__name__)}


def _schema_of(shape: type[BaseModel]) -> Json:
    return shape.model_json_schema(mode="serialization", ref_template=_REFERENCE, schema_generator=_JsonSchema)


def _parameters(operation: Operation) -> list[Json]:
    found = [_parameter(name, _of_field(field), str(field.help_text)) for name, field in operation.list_fields.items()]
    options = _schema_of(operation.takes["options"]) if "options" in operation.takes else {}
    for name, schema in options.get("properties", {}).items():
        text = schema.pop("description", "")
        schema = schema.get("anyOf", [schema])[0]  # a query string has no null
        found.append(_parameter(name, schema, text, required=name in options.get("required", ())))
    if operation.if_match:
        text = "The ETag that you read, or `*` for whichever version is there."
        found.append(_parameter("If-Match", _TEXT, text, required=operation.if_match == "required", place="header"))
    return found


def _parameter(name: str, schema: Json, description: str, *, required: bool = False, place: str = "query") -> Json:
    return {"name": name, "in": place, "required": required, "description": description, "schema": schema}


def _of_field(field: forms.Field) -> Json:
    schema: Json
    if isinstance(field, forms.ChoiceField):
        schema = _TEXT | {"enum": [value for value, _ in field.widget.choices if value]}
    elif isinstance(field, forms.IntegerField):
        schema = {"type": "integer", "minimum": field.min_value, "maximum": field.max_value}
    elif isinstance(field, forms.DateField):
        schema = _TEXT | {"format": "date"}
    else:
        schema = _TEXT | {"maxLength": getattr(field, "max_length", None)}
    return {key: value for key, value in schema.items() if value is not None}
