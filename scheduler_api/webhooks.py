"""Kubernetes' admission webhook protocol. A failure is a 500, so that the webhook's `failurePolicy` decides."""

import base64
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from quotas.formats.objects import Metadata, PodObject, Wire
from quotas.rules.demand import Pod
from quotas.rules.gate import GATE
from quotas.rules.refusals import Refusal
from quotas.services import webhooks
from scheduler_api import health

MAX_BODY_BYTES = 8 * 2**20  # the API server stores no object over 3 MiB

Json = dict[str, Any]


class _Request(Wire):
    uid: str
    object: msgspec.Raw
    namespace: str = ""
    name: str = ""
    dry_run: bool | None = None

    def pod(self) -> Pod:
        return replace(msgspec.json.decode(self.object, type=PodObject).facts(), namespace=self.namespace)


class _Review(Wire):
    request: _Request


class _Lists(Wire):
    tolerations: list[Json] | None = None
    scheduling_gates: list[Json] | None = None
    resource_claims: list[Json] | None = None


class _Patched(Wire):
    spec: _Lists


class _Binding(Wire):
    metadata: Metadata
    target: Metadata


def _webhook(answer: Callable[[_Request], Json]) -> Callable[[HttpRequest], HttpResponse]:
    @require_POST
    @wraps(answer)
    def view(request: HttpRequest) -> HttpResponse:
        body = request.read(MAX_BODY_BYTES + 1)
        try:
            if len(body) > MAX_BODY_BYTES:
                raise ValueError(f"the body is over {MAX_BODY_BYTES // 2**20} MiB")
            asked = msgspec.json.decode(body, type=_Review).request
            response = {"uid": asked.uid, "allowed": True} | ({} if settings.LET_ALL_THROUGH else answer(asked))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return JsonResponse({"error": f"not an AdmissionReview of a pod: {error}"}, status=400)
        return JsonResponse({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    return view


@_webhook
def mutate(request: _Request) -> Json:
    spec = msgspec.json.decode(request.object, type=_Patched).spec
    changes = webhooks.changes_for(request.pod(), bool(spec.resource_claims))
    values = {
        "schedulerName": changes.scheduler,
        "schedulingGates": _extended(spec.scheduling_gates, [{"name": GATE}] if changes.gate else []),
        "tolerations": _extended(spec.tolerations, changes.tolerations),
    }
    patch = [{"op": "add", "path": f"/spec/{key}", "value": value} for key, value in values.items() if value]
    encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
    return ({"patchType": "JSONPatch", "patch": encoded} if patch else {}) | (
        {"warnings": [changes.warning]} if changes.warning else {}
    )


@_webhook
def validate(request: _Request) -> Json:
    return _verdict(webhooks.check_creation(request.pod(), dry_run=bool(request.dry_run)))


@_webhook
def binding(request: _Request) -> Json:
    given = msgspec.json.decode(request.object, type=_Binding)
    pod = (request.namespace, request.name or given.metadata.name, given.metadata.uid)
    return _verdict(webhooks.check_binding(*pod, given.target.name, dry_run=bool(request.dry_run)))


def _extended(present: list[Json] | None, wanted: list[Json]) -> list[Json]:
    """Empty if nothing is new. The API server may call again, and drops an empty `value`."""
    result = list(present or ())
    for item in ({key: value for key, value in item.items() if value} for item in wanted):
        result += [] if item in result else [item]
    return result if result != (present or []) else []


def _verdict(refusal: Refusal | None) -> Json:
    return {"allowed": False, "status": {"code": 403, "message": refusal.text}} if refusal else {}


urlpatterns = [
    path("webhooks/mutate", mutate),
    path("webhooks/validate", validate),
    path("webhooks/binding", binding),
    path("healthz", health.healthz),
    path("readyz", health.ready_to_serve),
]
