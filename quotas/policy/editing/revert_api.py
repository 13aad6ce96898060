"""Undoing a change from the audit log."""

from django.urls import path
from pydantic import Field
from rest_framework.response import Response

from portal.api.operations import operation, route
from quotas.access.rules import Viewer
from quotas.policy.editing import reverting
from quotas.policy.editing.outcome_api import EditOptions, Outcome, report


class RevertOptions(EditOptions):
    only: bool = Field(False, description="Only this entry's object, and not those that were saved with it.")


@operation(Outcome)
def revert_change(viewer: Viewer, options: RevertOptions, id: int) -> Response:
    """Revert the change to the policy that an entry records.

    It needs the rights of the same edit by hand, and answers 409 if one of its objects has changed since.
    """
    saved = reverting.read(viewer, id, only=options.only)
    outcome = reverting.revert(viewer, saved, **options.model_dump(exclude={"only"}))
    return Response(report(outcome, dry_run=options.dry_run))


urlpatterns = [path("audit/<int:id>/revert/", route(post=revert_change))]
