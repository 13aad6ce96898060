from functools import partial

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from portal.pages.common import errors_on, page
from portal.pages.fields import code_area
from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.ledger.state import current_policy
from quotas.policy import document as policy_document
from quotas.policy.editing import objects
from quotas.policy.editing.document_replies import table_reply
from quotas.policy.editing.previews import preview_or_save
from quotas.policy.patches import version_of
from quotas.policy.spec import InvalidPolicyError


class DocumentForm(forms.Form):
    document = forms.CharField(
        widget=code_area(22, "apiVersion: gpuquota.io/v1\nkind: Policy"),
        strip=False,
        help_text="The keys that it gives are set, and the others stay as they are.",
    )
    prune = forms.BooleanField(required=False, label="Also remove what a document created and this one lacks")


@page("GET", "POST")
def apply(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_overview(viewer)
    form = DocumentForm(request.POST or None)
    preview: dict[str, object] | None = {}
    if form.is_valid():
        text, prune, version = form.cleaned_data["document"], form.cleaned_data["prune"], version_of(current_policy())
        try:
            with errors_on(form), policy_document.read(text, current_policy) as patch:
                change = partial(objects.apply_document, viewer, patch, version=version, prune=prune)
                preview = preview_or_save(request, (text.splitlines(), prune, version), change)
        except InvalidPolicyError as error:
            form.add_error("document", forms.ValidationError([str(problem) for problem in error.problems]))
    if preview is None:
        return redirect("teams")
    return render(request, "policy/document.html", {"form": form, **preview})


@page()
def export(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_overview(viewer)
    match request.GET.get("format", "yaml"):
        case "csv":
            return table_reply(current_policy(), "csv")
        case "xlsx":
            return table_reply(current_policy(), "xlsx")
        case other if other != "yaml":
            raise forms.ValidationError({"format": "must be yaml, csv or xlsx"})
    headers = {"Content-Disposition": 'attachment; filename="policy.yaml"'}
    return HttpResponse(policy_document.write(current_policy()), "application/yaml; charset=utf-8", headers=headers)


urlpatterns = [
    path("policy/document/", apply, name="document"),
    path("policy/export/", export, name="export"),
]
