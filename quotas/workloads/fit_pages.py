from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages import choices
from portal.pages.common import errors_on, page
from portal.pages.fields import AmountField, code_area
from quotas.access.rules import Role, Viewer
from quotas.kube.formats.manifests import MAX_PODS
from quotas.planner.amounts import GPU
from quotas.workloads import fit as fit_query


class CountForm(forms.Form):
    team = forms.ChoiceField(widget=choices.Select)
    model = forms.ChoiceField(widget=choices.Select)
    gpus = AmountField(label="GPUs for each pod", initial=GPU)
    pods = forms.IntegerField(min_value=1, max_value=MAX_PODS, initial=1)
    gang = forms.BooleanField(label="They must start together", required=False)


class ManifestForm(forms.Form):
    manifest = forms.CharField(
        label="What you would give kubectl apply", widget=code_area(7, "YAML or JSON"), strip=False
    )
    team = forms.ChoiceField(
        widget=choices.Select, required=False, help_text="Used where no team of yours owns the namespace."
    )


@page("GET", "POST")
def fit(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    initial, teams = {"team": request.GET.get("team")}, choices.teams(viewer)
    count = CountForm(request.GET if "gpus" in request.GET and not request.POST else None, initial=initial)
    manifest = ManifestForm(request.POST or None, initial=initial, auto_id="manifest_%s")
    choices.offer(count, team=teams, model=choices.models_or_any())
    choices.offer(manifest, team=teams)
    answer = None
    if count.is_valid():
        asked = count.cleaned_data
        with errors_on(count):
            answer = fit_query.fit_count(
                viewer, asked["team"], asked["model"], asked["gpus"], asked["pods"], is_gang=asked["gang"]
            )
    if manifest.is_valid():
        with errors_on(manifest):
            answer = fit_query.fit_manifest(viewer, manifest.cleaned_data["manifest"], manifest.cleaned_data["team"])
    may_ask = {job.team for job in answer.jobs if viewer.acts_as(Role.MEMBER, job.team)} if answer else set()
    context = {"count": count, "manifest": manifest, "answer": answer, "teams": teams, "may_ask": may_ask}
    return render(request, "workloads/fit.html", context)


urlpatterns = [
    path("fit/", fit, name="fit"),
]
