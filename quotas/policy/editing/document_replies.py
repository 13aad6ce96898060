"""Replies that come as JSON or as YAML, and the quota table as a file."""

from typing import Any, Literal

from django.http import HttpResponse, JsonResponse
from pydantic import Field
from rest_framework.request import Request

from portal.api.inputs import JSON, YAML
from portal.api.shapes import Input
from quotas.common import yaml_text
from quotas.policy import quota_table
from quotas.policy.spec import Policy


class Format(Input):
    format: Literal["json", "yaml"] | None = Field(None, description="If unset, the Accept header decides, else JSON.")


def document_reply(
    request: Request, options: Format, document: dict[str, Any], headers: dict[str, str] | None = None
) -> HttpResponse:
    if options.format == "yaml" or (not options.format and request.get_preferred_type([JSON, YAML]) == YAML):
        return HttpResponse(yaml_text.write(document), content_type=f"{YAML}; charset=utf-8", headers=headers)
    return JsonResponse(document, headers=headers)


def table_reply(policy: Policy, kind: quota_table.Kind) -> HttpResponse:
    media_type = quota_table.MEDIA_TYPES[kind] + ("; charset=utf-8" if kind == "csv" else "")
    headers = {"Content-Disposition": f'attachment; filename="quotas.{kind}"'}
    return HttpResponse(quota_table.write(policy, kind), media_type, headers=headers)
