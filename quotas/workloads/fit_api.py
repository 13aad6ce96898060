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
from portal.api.shapes import Input, Shape, described, read_from
from quotas.access.rules import Viewer
from quotas.kube.formats.manifests import MAX_CHARACTERS, MAX_PODS
from quotas.planner.amounts import ANY, to_amount
from quotas.policy.fields import Number
from quotas.workloads import fit
from quotas.workloads.api import Option


class Fit(Shape):
    team: str
    verdict: Literal["yes", "partly", "later", "never"]
    pods: int
    starting_pods: int = read_from("starting", "How many of them could start now.")
    line_length: int = described("Pods that already wait for quota in the team's tree.")
    observed: bool = described("The team's quota is not enforced.")
    options: list[Option]


class Count(Input):
    team: str = Field(description="The team that would run the pods.")
    gpus: Number = Field(description="For each pod.")
    model: str = Field(ANY, description="A GPU model.")
    pods: int = Field(1, ge=1, le=MAX_PODS, description="How many such pods.")


class ManifestOptions(Input):
    team: str = Field("", description="Needed when the manifest names no namespace.")


@operation(Fit)
def fit_count(viewer: Viewer, options: Count) -> object:
    """Would so many GPUs fit now?"""
    if not options.gpus:
        raise invalid("gpus", "must be above 0")
    return fit.fit_count(viewer, options.team, options.model, to_amount(options.gpus), options.pods)


@extend_schema(request={YAML: ANY_OBJECT, JSON: ANY_OBJECT})
@operation(Fit)
def fit_manifest(request: Request, viewer: Viewer, options: ManifestOptions) -> object:
    """Would this manifest fit now?

    The body is a Pod, Job, CronJob, Deployment, StatefulSet or ReplicaSet. Nothing is saved, so a read-only token
    will do.
    """
    return fit.fit_manifest(viewer, read_yaml(request, MAX_CHARACTERS).decode(errors="replace"), options.team)


urlpatterns = [path("fit/", route(get=fit_count, post=fit_manifest))]
