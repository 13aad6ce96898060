"""The schema and the page that shows it. They hold nothing about this cluster, so they need no token."""

from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils.module_loading import import_string
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.request import Request

from quotas.api import errors
from quotas.api.documents import Format, document_reply
from quotas.api.operations import operation, route


@operation(None)
def get_schema(request: Request, options: Format) -> HttpResponse:
    """This OpenAPI document."""
    return document_reply(request, options, _schema())


@csrf_exempt
def docs(request: HttpRequest) -> HttpResponse:
    if request.method in ("GET", "HEAD"):
        return render(request, "api/docs.html")
    refusal = errors.handle(MethodNotAllowed(str(request.method)), {"request": request})
    refusal["Allow"] = "GET, HEAD"
    return refusal


@cache
def _schema() -> dict[str, Any]:
    generator = import_string("drf_spectacular.generators.SchemaGenerator")  # slow to load, and seldom needed
    schema: dict[str, Any] = generator().get_schema(public=True)
    return schema


urlpatterns = [
    path("schema/", route(get=get_schema, public=True), name="api-schema"),
    path("docs/", docs, name="api-docs"),
]
