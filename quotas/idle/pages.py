from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages import choices
from portal.pages.common import page
from quotas.access.rules import Viewer
from quotas.idle.queries import list_idle


@page()
def idle(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    context = {
        "page": list_idle(viewer, request.GET),
        "teams": choices.teams(viewer),
        "shown": [("all", "Last 30 days")],
    }
    return render(request, "idle/idle.html", context)


urlpatterns = [path("idle/", idle, name="idle")]
