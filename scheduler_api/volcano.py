"""The protocol of Volcano's extender plugin."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse

from quotas.kube.formats.objects import Quantities
from quotas.ledger import schedulers, volcano
from quotas.planner.demand import Requests, extended_units
from scheduler_api.arguments import IDENTIFIER, MAX_PART_BYTES, MAX_VICTIMS, Arguments, Key
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError, verb_with_resources

log = logging.getLogger(__name__)

UNRESOLVABLE = 3  # with 2, Volcano would evict pods to make room
ABSTAIN, REJECT = 0, -1  # a permit would end the vote before later tiers are asked
MAX_TASKS = MAX_VICTIMS  # that are looked up
MAX_RESOURCES = 1000

Reply = dict[str, object]
_Resources = dict[Annotated[str, msgspec.Meta(max_length=400)], str | int | float]


class _TaskUid(Key):
    most = 200_000  # each task holds its pod, so a real job of this size is far over the limit on a body


class _Object(Arguments):
    """Volcano's own types come under Go's field names or in camel case, depending on the release."""

    def part(self, key: str, most_bytes: int = MAX_BODY_BYTES, keys: type[Key] = Key) -> "_Object":
        raw = self._part(key, most_bytes)
        start = bytes(memoryview(raw)[:1])
        if start not in (b"n", b"{"):
            raise BadRequestError(f"{key} is not an object")
        return _Object(raw if start == b"{" else b"{}", key, keys)

    def name(self, key: str, place: str) -> str:
        text = self.get(key, str) or ""
        if not IDENTIFIER.fullmatch(text):
            raise BadRequestError(f"{place}.{key} is missing or not valid")
        return text

    def keys(self) -> list[str]:
        return list(self._parts)


def _refusal(text: str) -> Reply:
    """For 1.10 and later, and before 1.8. The two between cannot decode it, which also fails the node."""
    return {"status": text, "code": UNRESOLVABLE, "errorMessage": text}


def _refusal_1_9(text: str) -> Reply:
    """For 1.9 and earlier. Later releases cannot decode it, which also fails the node."""
    return {"status": [{"code": UNRESOLVABLE, "reason": text}], "errorMessage": text}


def _rejection(text: str) -> Reply:
    log.warning("Rejected a Volcano job: %s", text)  # Volcano shows no reason for a vote
    return {"status": REJECT, "errorMessage": text}


def _predicate(refuse: Callable[[str], Reply], body: bytes, listed: list[str]) -> Reply:
    arguments = _Object(body)
    pod = arguments.part("task").pod()
    refusal = volcano.check_node(pod, arguments.part("node").name("Name", "node"))
    schedulers.note_call(pod, listed)
    return refuse(refusal.text) if refusal else {}  # the one answer that passes in every release


def _job_enqueueable(body: bytes, listed: list[str]) -> Reply:
    job = _Object(body).part("job")
    namespace = job.name("Namespace", "job")
    spec = job.part("PodGroup", MAX_PART_BYTES).part("Spec")
    minimum = _minimum(spec.get_flat("MinResources", _Resources, "resources", MAX_RESOURCES) or {})
    pods = list(filter(IDENTIFIER.fullmatch, job.part("Tasks", keys=_TaskUid).keys()))[:MAX_TASKS]
    priority_class = spec.get("PriorityClassName", str) or ""
    return {"status": ABSTAIN if volcano.may_enqueue(namespace, minimum, pods, priority_class) else REJECT}


def _minimum(quantities: Quantities) -> Requests:
    """Volcano's controllers may name a resource as a ResourceQuota does, as well as plainly."""
    try:
        units = extended_units(quantities)
    except ValueError as error:
        raise BadRequestError(f"MinResources: {error}") from error
    names = {name.removeprefix("requests.") for name in units} - {"count/pods"}
    return {name: max(units.get(name, 0), units.get(f"requests.{name}", 0)) for name in names}


def _failing_closed(
    answer: Callable[[bytes, list[str]], Reply], refuse: Callable[[str], Reply]
) -> Callable[[HttpRequest], HttpResponse]:
    """Volcano does not read `Error`, and would take such a reply for a yes.

    Past the token a failure is a 200, since for any other status Volcano shows the URL, with the token in it.
    """
    inner = verb_with_resources(answer)

    def view(request: HttpRequest) -> HttpResponse:
        response = inner(request)
        if response.status_code in (200, 400) and (error := msgspec.json.decode(response.content).get("Error")):
            return JsonResponse(refuse(error))
        return response

    return view


predicate = _failing_closed(partial(_predicate, _refusal), _refusal)
predicate_1_9 = _failing_closed(partial(_predicate, _refusal_1_9), _refusal_1_9)
job_enqueueable = _failing_closed(_job_enqueueable, _rejection)
