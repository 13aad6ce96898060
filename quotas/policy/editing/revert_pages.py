from functools import partial
from typing import cast

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from portal.pages.common import page
from quotas.access import services as access
from quotas.access.models import User
from quotas.access.rules import Viewer
from quotas.common.errors import ConflictError
from quotas.policy.editing import reverting
from quotas.policy.editing.previews import preview_or_save
from quotas.policy.spec import InvalidPolicyError


@page("GET", "POST")
def revert(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    only = "only" in request.GET
    saved = reverting.read(viewer, number, only=only)
    context: dict[str, object] = {"entry": saved.entry, "key": reverting.change_of(saved.entry).key}
    try:
        preview = preview_or_save(request, (number, only), partial(reverting.revert, viewer, saved))
    except InvalidPolicyError as error:
        preview = {"problems": error.problems}
    except ValidationError as error:
        preview = {"problems": error.messages}
    except ConflictError as error:
        preview = {"problems": [error]}
    if preview is None:
        now = access.viewer_of(cast(User, request.user))  # a lead may have just given up their role
        return redirect("audit" if now.sees_all or now.led_teams else "teams")
    return render(request, "policy/revert.html", context | preview | {"has_others": len(saved.changes) > 1})


urlpatterns = [path("audit/<int:number>/revert/", revert, name="revert")]
