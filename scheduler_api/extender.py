"""kube-scheduler's extender protocol, with and without `nodeCacheCapable`."""

from collections.abc import Callable

import msgspec
from django.conf import settings

from quotas.rules.admission import Verdict
from quotas.rules.demand import Pod
from quotas.services import admission, placement
from quotas.services.state import current_layout
from scheduler_api.arguments import IDENTIFIER, MAX_NODES, MAX_VICTIMS, Arguments, check_count
from scheduler_api.verbs import MAX_BODY_BYTES, BadRequestError, verb

TOP_SCORE = 10
LONG_ANSWER = 100  # nodes


class _Uid(msgspec.Struct):
    uid: str


class _Victim(msgspec.Struct):
    """A whole pod, or with `nodeCacheCapable` only its UID."""

    metadata: _Uid | None = None
    UID: str = ""
    uid: str = ""

    def __post_init__(self) -> None:
        self.uid = self.metadata.uid if self.metadata else self.UID or self.uid
        if not IDENTIFIER.fullmatch(self.uid):
            raise ValueError("a victim's UID is missing or not valid")


class _Victims(msgspec.Struct):
    """Under Go's names, or in lower camel case as early schedulers send them."""

    Pods: list[_Victim] | None = None
    pods: list[_Victim] | None = None
    NumPDBViolations: int = 0
    violations: int = msgspec.field(default=0, name="numPDBViolations")

    def __post_init__(self) -> None:
        self.pods, self.violations = self.Pods or self.pods, self.NumPDBViolations or self.violations


@verb
def filter_nodes(body: bytes) -> object:
    return _filter(body, admission.filter_nodes)


@verb
def preempt(body: bytes) -> object:
    return _preempt(body, admission.approve_preemption)


# The ignorable entry's verbs. They see every pod, and leave alone those that the required entry gets next.


@verb
def screen(body: bytes) -> object:
    return _filter(body, lambda pod, nodes: Verdict(nodes) if _is_covered(pod) else admission.filter_nodes(pod, nodes))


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
    return bool(pod.requests) and not current_layout().managed_resources.isdisjoint(pod.requests)


def _filter(body: bytes, decide: Callable[[Pod, list[str]], Verdict]) -> object:
    arguments = Arguments(body)
    pod, (offered, whole, by_name) = arguments.pod(), arguments.offer()
    verdict = Verdict(offered) if settings.LET_ALL_THROUGH else decide(pod, offered)
    failed = {name: refusal.text for refusal, refused in verdict.refused for name in refused}
    return {
        "Nodes": None if whole is None else arguments.whole_nodes(whole, verdict.passed),
        "NodeNames": verdict.passed if by_name else None,
        "FailedNodes": failed,  # all that schedulers before 1.21 read
        "FailedAndUnresolvableNodes": failed,  # evicting pods from these nodes would not help
        "Error": "",
    }


def _preempt(body: bytes, approve: Callable[[Pod, dict[str, list[str]]], list[str]]) -> object:
    arguments = Arguments(body)
    pod = arguments.pod()
    by_uid = arguments.get("NodeNameToMetaVictims", dict[str, _Victims])
    whole = arguments.get("NodeNameToVictims", dict[str, _Victims], MAX_BODY_BYTES)
    if by_uid is None and whole is None:
        raise BadRequestError("both NodeNameToVictims and NodeNameToMetaVictims are missing")
    candidates = by_uid or whole or {}
    check_count("nodes", len(candidates), MAX_NODES)
    uids = {node: [victim.uid for victim in victims.pods or ()] for node, victims in candidates.items()}
    check_count("victims", sum(map(len, uids.values())), MAX_VICTIMS)
    return {
        "NodeNameToMetaVictims": {
            node: {"Pods": [{"UID": uid} for uid in uids[node]], "NumPDBViolations": candidates[node].violations}
            for node in (uids if settings.LET_ALL_THROUGH else approve(pod, uids))
        }
    }
