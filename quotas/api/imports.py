"""Another system's quotas as a policy document."""

from typing import Literal

from django.urls import URLPattern, path
from pydantic import Field
from rest_framework.request import Request

from quotas.api.inputs import JSON, YAML, read_yaml
from quotas.api.operations import operation, route
from quotas.api.shapes import Input, Shape, described
from quotas.formats import importers
from quotas.formats.importers.common import MAX_BYTES, BadInputError, File
from quotas.rules.access import Viewer
from quotas.rules.policy import InvalidPolicyError, Problem
from quotas.services.access import require_overview


class ImportOptions(Input):
    format: Literal["resourcequota", "kueue", "volcano", "elasticquota", "gpu-admission", "crane"] = Field(
        description="The system that the body comes from."
    )


class ImportNote(Shape):
    line: int | None = described("In the body, from 1.")
    object: str = described("Its kind and name. Empty: the input as a whole.")
    field: str
    text: str


class Imported(Shape):
    document: str = described("The policy document, as YAML.")
    notes: list[ImportNote] = described("What was left out, or means something else here.")


@operation(Imported, reads={YAML: None, JSON: None})
def import_policy(request: Request, viewer: Viewer, options: ImportOptions) -> object:
    """Make a policy document from another system's quotas.

    The body holds that system's objects, as kubectl prints them. Nothing is saved, so an auditor or an administrator's
    read-only token will do.
    """
    require_overview(viewer)
    try:
        return importers.convert(options.format, [File("", read_yaml(request, MAX_BYTES))])
    except BadInputError as error:
        note = error.note
        place = ": ".join(filter(None, [note.object, note.field]))
        raise InvalidPolicyError([Problem((place,), note.text, note.line)]) from None


urlpatterns: list[URLPattern] = [path("policy/import/", route(post=import_policy))]
