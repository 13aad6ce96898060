from collections.abc import Iterator

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path

from portal.pages.common import page
from portal.pages.fields import code_area
from quotas.formats import importers
from quotas.formats.importers.common import MAX_BYTES, BadInputError, File
from quotas.rules.access import Viewer
from quotas.services import access


class _FilesInput(forms.FileInput):
    allow_multiple_selected = True


class ImportForm(forms.Form):
    format = forms.ChoiceField(choices=[(name, item.title) for name, item in importers.FORMATS.items()])
    uploads = forms.Field(
        label="Files",
        widget=_FilesInput,
        required=False,
        help_text=f"YAML or JSON, from kubectl or from Git. Up to 100 files and {MAX_BYTES // 2**20} MiB in all.",
    )
    text = forms.CharField(
        widget=code_area(12, "The output of kubectl get resourcequota -A -o yaml"),
        label="Or paste them",
        required=False,
        strip=False,
    )


@page("GET", "HEAD", "POST")
def upload(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_overview(viewer)
    form = ImportForm(request.POST, request.FILES) if request.method == "POST" else ImportForm()
    imported = None
    if form.is_valid():
        text = form.cleaned_data["text"]
        if not form.cleaned_data["uploads"] and not text.strip():
            form.add_error("uploads", "Choose a file, or paste its text below.")
        else:
            try:
                imported = importers.convert(form.cleaned_data["format"], _files(request, text))
            except BadInputError as error:
                form.add_error(None, str(error))
    return render(request, "pages/import.html", {"form": form, "imported": imported})


def _files(request: HttpRequest, text: str) -> Iterator[File]:
    for file in request.FILES.getlist("uploads"):
        yield File(str(file.name), file.read(MAX_BYTES + 1))
    yield File("pasted text" if request.FILES else "", text)


urlpatterns: list[URLPattern] = [path("policy/import/", upload, name="import")]
