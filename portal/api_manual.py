"""The schema and the page that shows it. They hold nothing about this cluster, so they need no token."""

from functools import cache
from typing import Any

from django.http import HttpResponse
from django.template.loader import render_to_string
from django.urls import path
from drf_spectacular.generators import SchemaGenerator
from rest_framework.request import Request
from rest_framework.views import APIView

from portal.api.inputs import JSON, YAML
from portal.api.operations import operation, route
from quotas.policy.editing.document_replies import Format, document_reply


@operation(None, media_types=(JSON, YAML))
def get_schema(request: Request, options: Format) -> HttpResponse:
    """This OpenAPI document."""
    return document_reply(request, options, _schema())


class Docs(APIView):
    """drf-spectacular's own page has inline styles, which the content security policy forbids."""

    authentication_classes = permission_classes = ()
    http_method_names = ["get", "head"]
    schema = None

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(render_to_string("api/docs.html"))


@cache
def _schema() -> dict[str, Any]:
    """drf-spectacular's own view would make it anew for each anonymous call."""
    schema: dict[str, Any] = SchemaGenerator().get_schema(public=True)  # type: ignore[no-untyped-call]
    return schema


urlpatterns = [
    path("schema/", route(get=get_schema, public=True), name="api-schema"),
    path("docs/", Docs.as_view(), name="api-docs"),
]
