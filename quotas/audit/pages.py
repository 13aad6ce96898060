from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages import choices
from portal.pages.common import page
from quotas.access.rules import Viewer
from quotas.audit.models import Via
from quotas.audit.queries import list_audit
from quotas.policy.patches import Change, Key
from quotas.policy.spec import NAMED_SECTIONS, SINGLE_SECTIONS

SECTIONS = choices.plain(sorted([*NAMED_SECTIONS, *SINGLE_SECTIONS, "document", "requests", "tokens", "people"]))
VIA: dict[str, str] = {
    Via.COMMAND: "the command line",
    Via.API: "the API",
    Via.PAGE: "the pages",
    Via.SIGN_IN: "sign-in",
    Via.CLOCK: "a timer",
}


@page()
def log(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    found = list_audit(viewer, request.GET)
    entries = [
        (entry, VIA.get(entry.door, entry.door), Change(Key(entry.section, entry.name), entry.before, entry.after))
        for entry in found.items
    ]
    context = {"page": found, "entries": entries, "sections": SECTIONS, "via_choices": list(VIA.items())}
    return render(request, "audit/audit.html", context)


urlpatterns = [
    path("audit/", log, name="audit"),
]
