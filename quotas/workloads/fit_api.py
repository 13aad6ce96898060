"""Would this fit? Takes no hold."""

from typing import Literal

from django.urls import path
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.request import Request

from portal.api.errors import invalid
from portal.api.inputs import JSON, YAML, read_yaml
from portal.api.operations import operation, route
from portal.api.schema import ANY_OBJECT
from portal.api.shapes import Gpus, Input, Shape, TextOrNull, described, read_from
from quotas.access.rules import Viewer
from quotas.kube.formats.manifests import MAX_CHARACTERS, MAX_PODS
from quotas.planner.amounts import ANY, to_amount
from quotas.policy.fields import Number
from quotas.workloads import fit
from quotas.workloads.api import Option, Prospect, prospect

Verdict = Literal["yes", "partly", "later", "never"]


class PodToEvict(Shape):
    team: TextOrNull
    namespace: str
    name: str


class JobFit(Prospect):
    """One object of the manifest. From `reason` on, and for the estimate, it is about the pods that do not start."""

    kind: str
    name: str
    namespace: TextOrNull
    team: str
    pods: int
    gpus: Gpus = read_from("amount", "Asked for by all its pods.")
    is_gang: bool
    verdict: Verdict
    summary: str
    starting_pods: int = read_from("starting")
    nodes: list[str] = described("Where they would start. The scheduler may choose others for single pods.")
    evictions: list[PodToEvict] = described("Those of the pods evicted for it that are in your teams.")
    evicted_pods: int = described("With those of other teams.")
    is_possible: bool = described("False if some of its pods can never start, whatever the verdict.")
    reason: TextOrNull
    advice: TextOrNull
    place: int | None


class Fit(Shape):
    team: str = described("Of the first job, like `observed` and `options`.")
    verdict: Verdict
    pods: int
    starting_pods: int = read_from("starting", "How many of them would start now, or once others are evicted.")
    line_length: int = described("Pods that already wait for quota in the team's tree.")
    observed: bool = described("The team's quota is not enforced.")
    options: list[Option]
    jobs: list[JobFit]
    notes: list[str] = described("What was assumed, or could not be read.")


class Count(Input):
    team: str = Field(description="The team that would run the pods.")
    gpus: Number = Field(description="For each pod.")
    model: str = Field(ANY, description="A GPU model.")
    pods: int = Field(1, ge=1, le=MAX_PODS, description="How many such pods.")
    gang: bool = Field(False, description="They start all together or not at all.")


class ManifestOptions(Input):
    team: str = Field("", description="Needed when the manifest names no namespace.")
    namespace: str = Field("", description="For the objects that name none. It decides their team.")


@operation(Fit)
def fit_count(viewer: Viewer, options: Count) -> object:
    """Would so many GPUs fit now?"""
    if not options.gpus:
        raise invalid("gpus", "must be above 0")
    amount = to_amount(options.gpus)
    return _flat(fit.fit_count(viewer, options.team, options.model, amount, options.pods, is_gang=options.gang))


@extend_schema(request={YAML: ANY_OBJECT, JSON: ANY_OBJECT})
@operation(Fit)
def fit_manifest(request: Request, viewer: Viewer, options: ManifestOptions) -> object:
    """Would this manifest fit now?

    The body is what you would give `kubectl apply`. Nothing is saved, so a read-only token will do.
    """
    return answer_to(viewer, read_yaml(request, MAX_CHARACTERS), options)


def answer_to(viewer: Viewer, manifest: bytes, options: ManifestOptions) -> dict[str, object]:
    return _flat(fit.fit_manifest(viewer, manifest.decode(errors="replace"), options.team, options.namespace))


def _flat(answer: fit.Fit) -> dict[str, object]:
    jobs = [
        vars(job) | {"verdict": job.verdict, "summary": job.summary} | prospect(job.start, job.ask)
        for job in answer.jobs
    ]
    totals = {name: getattr(answer, name) for name in ("team", "verdict", "pods", "starting", "options")}
    return vars(answer) | totals | {"jobs": jobs}


urlpatterns = [path("fit/", route(get=fit_count, post=fit_manifest))]
