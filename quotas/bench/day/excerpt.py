"""A day cut from a replay, with the cluster as it then was, in a form that both sides can run."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from quotas.ledger.reclaim.beginning import SETTLING
from quotas.planner.policy_index import PolicyIndex
from quotas.policy.spec import Policy
from quotas.replay.engine import replay
from quotas.replay.jobs import PastJob, Record, Scenario, SimulationError

DAY = 86400
MOST_PODS_PER_SECOND = 8  # on average; with more, two cores measure themselves
MOST_EVICTIONS_PER_MINUTE = 10_000  # that a policy may allow


@dataclass(frozen=True)
class Excerpt:
    """Times are the trace's, from the start of the day. Each job's owner is its namespace."""

    day: int
    seconds: float
    speed: float
    scenario: Scenario
    policy: Policy
    starvation: float

    def replayed(self, scenario: Scenario | None = None) -> Record:
        """The portal never evicts at once. That moment is long when sped up, and room may turn up in it."""
        notice = max(self.policy.settings.notice_seconds, round(SETTLING.total_seconds() * self.speed))
        policy = _with_settings(self.policy, notice_seconds=notice)
        return replay(scenario or self.scenario, policy, starvation=self.starvation)

    def real_policy(self) -> Policy:
        given = self.policy.settings
        cap = min(MOST_EVICTIONS_PER_MINUTE, math.ceil(given.evictions_per_minute * self.speed))
        times = {name: round(getattr(given, name) / self.speed) for name in ("min_run_seconds", "notice_seconds")}
        return _with_settings(self.policy, evictions_per_minute=cap, **times)


def cut(whole: Scenario, policy: Policy, starvation: float, day: int | None, seconds: float, speed: float) -> Excerpt:
    """The portal's settings are whole seconds, so both sides get the nearest times that are whole when sped up."""

    def rounded(time: float, least: int = 0) -> int:
        return round(max(least, round(time / speed)) * speed)

    given, starvation = policy.settings, rounded(starvation, 1)
    policy = _with_settings(
        policy, min_run_seconds=rounded(given.min_run_seconds), notice_seconds=rounded(given.notice_seconds)
    )
    jobs = [
        job._replace(priority_class="", owner_kind="", max_run=job.max_run and math.ceil(job.max_run / speed) * speed)
        for job in whole.jobs
        if day is None or job.arrival < day * DAY + seconds
    ]
    whole = replace(whole, jobs=jobs)
    record = replay(whole, policy, starvation=starvation, keep_slots=True)
    day = _most_contended(whole, record, seconds, speed) if day is None else day
    namespaces = {team: f"team-{number}" for number, team in enumerate(["", *PolicyIndex(policy).teams])}
    scenario = _from(whole, record, day * DAY, seconds, namespaces)
    if len(scenario.jobs) == len(scenario.under_way):
        raise SimulationError(f"No job waits or arrives in that part of day {day}. Choose another.")
    teams = tuple(
        team.model_copy(update={"namespaces": (namespaces[team.name],), "namespace_selector": {}})
        for team in policy.teams
    )
    return Excerpt(day, seconds, speed, scenario, policy.model_copy(update={"teams": teams}), starvation)


def _most_contended(whole: Scenario, record: Record, seconds: float, speed: float) -> int:
    """By evictions and then by jobs that wait, among the days whose pods can be submitted at that speed."""
    pods, evictions, waits = Counter[int](), Counter[int](), Counter[int]()
    for stretch in record.stretches:
        size, first = sum(alike.copies for alike in whole.jobs[stretch.job].pods), int(stretch.queued // DAY)
        for day in range(first + (stretch.queued % DAY >= seconds), int(stretch.started // DAY) + 1):
            pods[day] += size
            waits[day] += stretch.started > stretch.queued
        evictions[int(stretch.ended // DAY)] += stretch.evicted and stretch.ended % DAY < seconds
    if not (days := [day for day in sorted(pods) if pods[day] <= MOST_PODS_PER_SECOND * seconds / speed]):
        raise SimulationError("Every day has too many pods for that speed. Lower --speed, or name a --day.")
    return max(days, key=lambda day: (evictions[day], waits[day]))


def _from(whole: Scenario, record: Record, start: float, seconds: float, namespaces: dict[str, str]) -> Scenario:
    """A job that runs keeps its nodes and its age. Those that wait arrive at once, in their order."""
    jobs: list[PastJob] = []
    under_way, seen = {}, set()
    for stretch in sorted(record.stretches, key=lambda stretch: (stretch.queued, stretch.job)):
        has_left = stretch.ended <= start and stretch.started < start
        if has_left or stretch.queued >= start + seconds or stretch.job in seen:
            continue
        seen.add(stretch.job)
        if stretch.started < start:
            under_way[len(jobs)] = stretch.slots
        arrival = stretch.started - start if stretch.started < start else max(0, stretch.queued - start)
        jobs.append(whole.jobs[stretch.job]._replace(owner=namespaces[stretch.team], arrival=arrival))
    return Scenario(jobs, whole.nodes, under_way=under_way)


def _with_settings(policy: Policy, **changes: int) -> Policy:
    return policy.model_copy(update={"settings": policy.settings.model_copy(update=changes)})
