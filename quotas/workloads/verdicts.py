"""What becomes of proposed jobs when the planner is given them: they start, they wait, or they never can."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from quotas.access.rules import Viewer
from quotas.common.printing import counted
from quotas.ledger.planning.mirror import View
from quotas.planner import refusals, what_if
from quotas.planner.advice import STILL_READING, advice_for, with_ask
from quotas.planner.decisions import Evict, Start
from quotas.planner.diagnosis import Diagnosis, Hope, diagnose
from quotas.planner.expected_start import expected_start
from quotas.planner.gangs import for_gang
from quotas.planner.jobs import Job, JobSpec
from quotas.planner.options import Option
from quotas.planner.places import Places
from quotas.planner.weighing import options_of
from quotas.planner.what_if import Ask
from quotas.workloads.in_queue import ExpectedStart, as_dates
from quotas.workloads.submitted_jobs import Proposal

VERDICTS = ("yes", "partly", "later", "never")
MOST_IN_DETAIL = 3  # waiting jobs of one file that get an estimate and a tried grant
FAR_BACK = 500  # of jobs behind so many others only the first does, since a trial starts all those ahead


class Victim(NamedTuple):
    team: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class JobFit:
    kind: str
    name: str
    namespace: str
    team: str
    pods: int
    amount: int
    is_gang: bool
    options: list[Option]  # as they are before it starts
    starting: int = 0
    nodes: list[str] = field(default_factory=list)
    evictions: list[Victim] = field(default_factory=list)  # those that the viewer may see
    evicted_pods: int = 0
    is_delayed: bool = False  # until pods that are evicted, or are stopping anyway, have gone
    is_possible: bool = True  # this and the rest are of its first pods that do not start
    reason: str = ""
    advice: str = ""
    place: int | None = None
    start: ExpectedStart | None = None
    ask: Ask | None = None

    @property
    def verdict(self) -> str:
        if self.starting:
            return "yes" if self.starting == self.pods else "partly"
        return "later" if self.is_possible else "never"

    @property
    def hidden_evictions(self) -> int:
        return self.evicted_pods - len(self.evictions)

    @property
    def summary(self) -> str:
        if not self.starting:
            return "It would wait." if self.is_possible else "It can never start as it is."
        who = "It starts" if self.starting == self.pods else f"{self.starting:,} of its {self.pods:,} pods would start"
        if self.evicted_pods:
            when = (
                f"once {counted(self.evicted_pods, 'pod')} {'has' if self.evicted_pods == 1 else 'have'} been evicted"
            )
        else:
            when = "once pods that are stopping, or evicted for other jobs, have gone" if self.is_delayed else "now"
        rest = (
            ""
            if self.starting == self.pods
            else " The rest would wait."
            if self.is_possible
            else " The rest never can."
        )
        return f"{who} {when}, on {counted(len(self.nodes), 'node')}.{rest}"


def try_out(viewer: Viewer, view: View, proposals: Sequence[Proposal], *, is_listed: bool) -> list[JobFit]:
    """In the order of the file, and all together. Until the cluster's pods are listed, the filter admits none."""
    cluster, serial = view.cluster, count(2**62)

    def job_of(spec: JobSpec) -> Job:
        number = next(serial)
        return Job(f"proposed {number}", spec, view.now, number)

    with cluster.supposing():
        for run in filter(None, (unit.kept for it in proposals for unit in it.units)):
            cluster.remove_run(run)
        answers = [_as_it_stands(view, proposal) for proposal in proposals]
        if not is_listed:
            return [replace(answer, reason=refusals.NOT_READY.text, advice=STILL_READING) for answer in answers]
        units = [[(unit, job_of(unit.spec)) for unit in it.units if not unit.obstacle] for it in proposals]
        started = what_if.add(cluster, [job for pairs in units for _, job in pairs], view.now)
        further = [[job_of(spec) for unit, job in pairs if job in started for spec in unit.further] for pairs in units]
        if any(further):
            started |= what_if.add(cluster, [job for jobs in further for job in jobs], view.now)
        waiting = _Waiting(view)
        for index, proposal in enumerate(proposals):
            jobs = [*(job for _, job in units[index]), *further[index]]
            answer = _with_starts(viewer, view, answers[index], (started[job] for job in jobs if job in started))
            present = sum(unit.present for unit, job in units[index] if job in started)
            answer = replace(answer, starting=answer.starting - present)
            if obstacle := next((unit.obstacle for unit in proposal.units if unit.obstacle), None):
                advice = "Add the gang's other pods to the file, or lower its size."
                answer = replace(answer, is_possible=False, reason=obstacle.text, advice=advice)
            elif left := [job for job in jobs if job not in started]:
                answer = waiting.explained(answer, left)
            answers[index] = answer
    return answers


def _as_it_stands(view: View, proposal: Proposal) -> JobFit:
    first = proposal.units[0]
    facts = (proposal.kind, proposal.name, proposal.namespace, proposal.team, proposal.pods, proposal.amount)
    is_gang = first.spec.size > 1 or first.spec.completes or bool(first.obstacle)
    return JobFit(*facts, is_gang, options_of(view.cluster, Job("", first.spec, view.now)))


def _with_starts(viewer: Viewer, view: View, answer: JobFit, decisions: Iterable[Start | Evict]) -> JobFit:
    starting, nodes, victims, is_delayed = 0, set[str](), list[Victim](), False
    for decision in decisions:
        starting += decision.job.spec.size
        nodes.update(slot.node for slot in (decision.run if isinstance(decision, Start) else decision).slots)
        if isinstance(decision, Evict):
            rows = (row for run in decision.victims for row in view.picture.rows_of(run))
            victims += [Victim(row.team, row.namespace, row.name, row.uid) for row in rows]
            is_delayed = True
    seen = [victim for victim in victims if viewer.sees(victim.team)]
    return replace(
        answer, starting=starting, nodes=sorted(nodes), evictions=seen, evicted_pods=len(victims), is_delayed=is_delayed
    )


class _Waiting:
    """The queue as it is once all that can start have started."""

    def __init__(self, view: View) -> None:
        self._cluster, self._now, self._in_detail = view.cluster, view.now, 0
        self._places: Places | None = None
        self._by_key: dict[str, Job] = {}

    def explained(self, answer: JobFit, left: Sequence[Job]) -> JobFit:
        cluster, now = self._cluster, self._now
        if not self._places:
            self._places, self._by_key = Places(cluster, now), {it.key: it for it in cluster.queue_of}
        left = [self._by_key.get(it.key, it) for it in left]  # one that left the gate for an autoscaler is replaced
        job = left[0]
        diagnosis = diagnose(cluster, job)
        refusal = diagnosis.refusal or refusals.no_room(job.spec)
        place = self._places.of(job).place if diagnosis.hope != Hope.NONE else None
        advice, ask, start = advice_for(diagnosis, cluster.settings, place), None, None
        if job in cluster.queue_of and self._in_detail < (MOST_IN_DETAIL if (place or 0) < FAR_BACK else 1):
            self._in_detail += 1
            ask, whom = self._ask(answer, left, diagnosis)
            advice, start = with_ask(advice, diagnosis, ask, whom), as_dates(expected_start(cluster, job, now))
        return replace(
            answer,
            is_possible=diagnosis.hope != Hope.NONE,
            reason=(for_gang(refusal) if job.spec.size > 1 else refusal).text,
            advice=advice,
            place=place,
            start=start,
            ask=ask,
        )

    def _ask(self, answer: JobFit, left: Sequence[Job], diagnosis: Diagnosis) -> tuple[Ask | None, str]:
        """With what it starts. Like jobs start in their order, so what starts the last starts them all."""
        first, last = left[0], left[-1]
        ask = what_if.ask_for(self._cluster, first, diagnosis, self._now)
        if first is last:
            return ask, "the rest" if answer.starting else "it"
        if ask and ask.starts and all(job.spec == first.spec for job in left):
            for_all = what_if.ask_for(self._cluster, last, diagnosis, self._now)
            if for_all and for_all.starts:
                return for_all, "all its pods" if not answer.starting else "the rest"
        return ask, f"{counted(first.spec.size, 'pod')} of those that wait"
