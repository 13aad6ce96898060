"""The policy document as a whole."""

from typing import Literal

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.errors import invalid
from portal.api.inputs import JSON, YAML, etag, matched_version, read_yaml
from portal.api.operations import operation, route
from portal.api.schema import ETAG, OPTIONAL_IF_MATCH
from quotas.access.rules import Viewer
from quotas.access.services import require_overview
from quotas.common import yaml_text
from quotas.ledger.state import current_policy
from quotas.policy import document as policy_document
from quotas.policy import fields
from quotas.policy.editing import objects
from quotas.policy.editing.document_replies import Format, document_reply
from quotas.policy.editing.outcome_api import EditOptions, Outcome, report
from quotas.policy.patches import version_of
from quotas.policy.spec import Policy


class PolicyDocument(Policy):
    api_version: Literal["gpuquota.io/v1"]
    kind: Literal["Policy"]


class ApplyOptions(EditOptions):
    prune: bool = Field(
        False, description="Also remove what a document created and this one lacks. A source removes only its own."
    )
    prune_all: bool = Field(False, description="Prune whatever any document created, also if another source has it.")
    take_over: bool = Field(False, description="With `managed_by`: also set and manage keys that another source has.")
    managed_by: fields.Text | None = Field(
        None,
        min_length=1,
        description="A name for where the document is kept. The keys that it sets can then be changed only with it.",
    )


@extend_schema(parameters=[ETAG])
@operation(PolicyDocument, media_types=(JSON, YAML))
def export_policy(request: Request, viewer: Viewer, options: Format) -> HttpResponse:
    """The policy document.

    Applying it changes nothing.
    """
    require_overview(viewer)
    policy = current_policy()
    return document_reply(request, options, policy_document.as_document(policy), etag(version_of(policy)))


@extend_schema(request={YAML: PolicyDocument, JSON: PolicyDocument}, parameters=[OPTIONAL_IF_MATCH])
@operation(Outcome)
def apply_policy(request: Request, viewer: Viewer, options: ApplyOptions) -> Response:
    """Apply a policy document, all of it or nothing.

    Sets the keys that it gives and leaves the others. An auditor, or an administrator's read-only token, may make a
    dry run.
    """
    require_overview(viewer)  # before the work of parsing
    if options.take_over and not options.managed_by:
        raise invalid("take_over", "needs managed_by")
    with policy_document.read(read_yaml(request, yaml_text.MAX_BYTES), current_policy) as patch:
        outcome = objects.apply_document(
            viewer,
            patch,
            version=matched_version(request, version_of(current_policy())) or objects.ANY_VERSION,
            source=options.managed_by or "",
            **options.model_dump(exclude={"managed_by"}),
        )
    return Response(report(outcome, dry_run=options.dry_run))


urlpatterns = [
    path("policy/", route(get=export_policy)),
    path("policy/apply/", route(post=apply_policy)),
]
