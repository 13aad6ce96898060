from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path

from portal.pages.common import errors_on, page
from portal.pages.fields import MomentField, code_area
from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.common import yaml_text
from quotas.ledger import state
from quotas.ledger.state import current_policy
from quotas.policy import document as policy_document
from quotas.policy.editing import services as policy
from quotas.policy.spec import InvalidPolicyError
from quotas.replay import figures, queries
from quotas.replay import services as simulations
from quotas.replay import trace as job_trace
from quotas.replay.jobs import SimulationError

DEFAULT_PERIOD = timedelta(days=30)
CHANGES_SHOWN = 50

_EXAMPLE = "apiVersion: gpuquota.io/v1\nkind: Policy\nsettings: {reclaim: true}"


class SimulationForm(forms.Form):
    proposal = forms.CharField(
        widget=code_area(10, _EXAMPLE),
        label="The proposed policy",
        required=False,
        strip=False,
        help_text="The keys that it gives are laid over the present policy. Nothing is applied.",
    )
    proposal_file = forms.FileField(label="Or upload it", required=False)
    source = forms.ChoiceField(
        label="Jobs to replay", choices=[("history", "The portal's own history"), ("trace", "A trace file")]
    )
    since = MomentField(label="From", required=False, help_text="Empty is 30 days before the end.")
    until = MomentField(label="Until", required=False, help_text="Empty is now.")
    trace = forms.FileField(
        label="Trace file",
        required=False,
        help_text=(
            "CSV with the columns team, submit_time, duration and gpus, and perhaps nodes, model and priority. "
            f"Times are seconds or dates. Up to {job_trace.MAX_BYTES // 2**20} MiB."
        ),
    )
    nodes = forms.CharField(
        required=False,
        max_length=2000,
        help_text="Empty for today's nodes, or others, such as 22x8 or 4x8:a100 2x4:t4.",
    )
    resume = forms.BooleanField(
        required=False, label="An evicted job keeps its work", help_text="Otherwise it starts again from the beginning."
    )

    def clean_nodes(self) -> list[str]:
        shapes: list[str] = self.cleaned_data["nodes"].split()
        try:
            job_trace.read_nodes(shapes)
        except SimulationError as error:
            raise forms.ValidationError(str(error)) from error
        return shapes


@page("GET", "HEAD", "POST")
def index(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_overview(viewer)
    form = SimulationForm(request.POST, request.FILES) if request.method == "POST" else _blank_form(request, viewer)
    if form.is_valid():
        with errors_on(form):
            return redirect("simulation", _ask(viewer, form.cleaned_data))
    return render(request, "replay/simulations.html", {"form": form, "replays": queries.recent(viewer)})


@page("GET", "HEAD", "POST")
def detail(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    replay = queries.find(viewer, number)
    if request.method == "POST":
        return _act(request, viewer, number)
    if not (result := queries.result_of(replay)):
        context: dict[str, object] = {}
    elif "HX-Request" in request.headers:  # the charts need a whole page
        return HttpResponse(status=204, headers={"HX-Refresh": "true"})
    else:
        context = {"result": result, **figures.of(result)}
    changes = queries.changes_of(replay)
    context |= {"replay": replay, "changes": changes[:CHANGES_SHOWN], "change_count": len(changes)}
    return render(request, "replay/simulation.html", context)


def _blank_form(request: HttpRequest, viewer: Viewer) -> SimulationForm:
    if not (like := request.GET.get("like")):
        return SimulationForm()
    row = queries.find(viewer, forms.IntegerField().clean(like)).row
    same = {name: getattr(row, name) for name in ("proposal", "since", "until", "resume")}
    return SimulationForm(
        initial=same | {"source": "history" if row.since else "trace", "nodes": " ".join(row.node_shapes)}
    )


def _act(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    match request.POST.get("action"):
        case "retry":
            simulations.retry(viewer, number)
            return redirect("simulation", number)
        case "delete":
            simulations.delete(viewer, number)
            messages.success(request, f"Deleted replay {number}.")
            return redirect("simulations")
    raise forms.ValidationError({"action": "must be retry or delete"})


def _ask(viewer: Viewer, given: dict[str, Any]) -> int:
    upload, present = given["proposal_file"], current_policy()
    if bool(upload) == bool(given["proposal"].strip()):
        raise forms.ValidationError({"proposal": "Either paste the proposal or upload it."})
    document = upload.read(yaml_text.MAX_BYTES + 1) if upload else given["proposal"]
    try:
        with policy_document.read(document, lambda: present) as patch:
            proposed, _ = policy.propose(present, patch, (), allow_evictions=True)
    except InvalidPolicyError as error:
        raise forms.ValidationError({"proposal": [str(problem) for problem in error.problems]}) from error
    source = _history(given) if given["source"] == "history" else _trace(given)
    text = document.decode("utf-8-sig", errors="replace").replace("\0", "") if upload else document
    return simulations.ask(
        viewer, text, present, proposed, node_shapes=given["nodes"], resume=given["resume"], **source
    ).id


def _history(given: dict[str, Any]) -> dict[str, Any]:
    now = state.now()
    until = min(given["until"] or now, now)
    if until.year < 2000:
        raise forms.ValidationError({"until": "Must be in this century."})
    if (since := given["since"] or until - DEFAULT_PERIOD) >= until or since.year < 2000:
        raise forms.ValidationError({"since": "Must be in the past, before the end, and in this century."})
    return {"period": (since, until)}


def _trace(given: dict[str, Any]) -> dict[str, Any]:
    if not (trace := given["trace"]):
        raise forms.ValidationError({"trace": "Choose a file."})
    if trace.size > job_trace.MAX_BYTES:
        raise forms.ValidationError({"trace": f"A trace is limited to {job_trace.MAX_BYTES // 2**20} MiB."})
    return {"trace_name": trace.name, "trace": trace.read()}


urlpatterns: list[URLPattern] = [
    path("what-if/", index, name="simulations"),
    path("what-if/<int:number>/", detail, name="simulation"),
]
