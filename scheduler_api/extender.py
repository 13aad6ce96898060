"""kube-scheduler's extender protocol, with and without `nodeCacheCapable`."""

from collections.abc import Callable

from django.conf import settings

from quotas.kube.formats.pod_limits import PodTooLargeError
from quotas.ledger import admission, placement, schedulers
from quotas.ledger.state import current_snapshot
from quotas.planner.admission import Verdict
from quotas.planner.demand import Pod
from quotas.planner.refusals import texts_for_scheduler
from scheduler_api.arguments import Arguments, Offer
from scheduler_api.verbs import TooLargeError, verb, verb_with_resources
from scheduler_api.victims import read_candidates

TOP_SCORE = 10
LONG_ANSWER = 100  # nodes


@verb_with_resources
def filter_nodes(body: bytes, listed: list[str]) -> object:
    return _filter(body, listed, admission.filter_nodes)


@verb
def preempt(body: bytes) -> object:
    return _preempt(body, admission.approve_preemption)


# The ignorable entry's verbs. They see every pod, and leave alone those that the required entry gets next.


@verb
def screen(body: bytes) -> object:
    try:
        return _filter(
            body, None, lambda pod, nodes: Verdict(nodes) if _is_covered(pod) else admission.filter_nodes(pod, nodes)
        )
    except TooLargeError as error:
        if settings.LET_ALL_THROUGH or not isinstance(error.__cause__, PodTooLargeError):
            raise
        # The scheduler ignores an error from this entry, so a pod with claims would pass its quota by being large.
        arguments = Arguments(body)
        offer = arguments.offer()
        return _filtered(arguments, offer, [], dict.fromkeys(offer.names, f"gpuquota: {error}"))


@verb
def screen_preempt(body: bytes) -> object:
    return _preempt(body, lambda pod, uids: list(uids) if _is_covered(pod) else admission.approve_preemption(pod, uids))


@verb
def prioritize(body: bytes) -> object:
    arguments = Arguments(body)
    pod, offered = arguments.pod(), arguments.offer().names
    scores = {} if settings.LET_ALL_THROUGH else placement.score(pod, offered)
    whole = {score: round(score * TOP_SCORE) for score in set(scores.values())}
    if len(offered) == len(scores) > LONG_ANSWER:
        # Only differences count, and a node that is left out has 0. The scheduler is slow to read a long list.
        lowest = min(whole.values())
        whole = {score: points - lowest for score, points in whole.items() if points > lowest}
    return [{"Host": name, "Score": whole[score]} for name, score in scores.items() if score in whole]


def _is_covered(pod: Pod) -> bool:
    return bool(pod.requests) and not current_snapshot().managed_resources.isdisjoint(pod.requests)


def _filter(body: bytes, listed: list[str] | None, decide: Callable[[Pod, list[str]], Verdict]) -> object:
    arguments = Arguments(body)
    pod, offer = arguments.pod(), arguments.offer()
    verdict = Verdict(offer.names) if settings.LET_ALL_THROUGH else decide(pod, offer.names)
    schedulers.note_call(pod, listed)
    return _filtered(arguments, offer, verdict.passed, _reasons(verdict))


def _reasons(verdict: Verdict) -> dict[str, str]:
    refusals = [refusal for refusal, _ in verdict.refused]
    texts = texts_for_scheduler(refusals) if refusals and not verdict.passed else [it.text for it in refusals]
    return {name: text for text, (_, names) in zip(texts, verdict.refused, strict=True) for name in names}


def _filtered(arguments: Arguments, offer: Offer, passed: list[str], failed: dict[str, str]) -> object:
    return {
        "Nodes": None if offer.whole is None else arguments.whole_nodes(offer.whole, passed),
        "NodeNames": passed if offer.by_name else None,
        "FailedNodes": failed,  # all that schedulers before 1.21 read
        "FailedAndUnresolvableNodes": failed,  # evicting pods from these nodes would not help
        "Error": "",
    }


def _preempt(body: bytes, approve: Callable[[Pod, dict[str, list[str]]], list[str]]) -> object:
    arguments = Arguments(body)
    pod = arguments.pod()
    candidates = read_candidates(arguments)
    uids = {node: [victim.uid for victim in victims.pods or ()] for node, victims in candidates.items()}
    return {
        "NodeNameToMetaVictims": {
            node: {"Pods": [{"UID": uid} for uid in uids[node]], "NumPDBViolations": candidates[node].violations}
            for node in (uids if settings.LET_ALL_THROUGH else approve(pod, uids))
        }
    }
