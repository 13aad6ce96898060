"""The planner alone, on the made-up cluster."""

import time
from collections.abc import Iterator
from itertools import count

from quotas.bench.planning.mix import NODE_GPUS, STARVATION_SECONDS, MadeJob, Mix, Sample
from quotas.planner.attempt import search_for
from quotas.planner.cluster import Cluster
from quotas.planner.decisions import Evict, Start
from quotas.planner.jobs import Job, JobSpec, Pods, Run, total_of
from quotas.planner.plan import plan
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.planner.timeline import Timeline
from quotas.replay.trace import read_nodes

STEP_SECONDS = 0.1  # between two ends


def samples(size: int) -> Iterator[Sample]:
    """Between two of them the plan is carried out and the queue is topped up, neither of which is timed."""
    mix, serials = Mix(size), count()
    snapshot = Snapshot(PolicyIndex(mix.policy()), read_nodes([f"{size}x{NODE_GPUS}"]), {})
    cluster = Cluster(snapshot, STARVATION_SECONDS)

    def job_of(made: MadeJob, now: float) -> Job:
        return Job(made.name, JobSpec(made.team, (Pods(made.pods, made.gpus),)), now - made.age, next(serials))

    for made in mix.running:
        _put_on_nodes(cluster, job_of(made, 0), set(made.nodes))
    for made in mix.waiting:
        cluster.enqueue(job_of(made, 0))
    timeline = Timeline(cluster, 0, lambda _: None)
    for step, made in enumerate(mix.endings()):
        now = step * STEP_SECONDS
        _come_to_rest(timeline, now)
        while len(cluster.queue_of) < size:
            cluster.enqueue(job_of(mix.newcomer(), now))
        _come_to_rest(timeline, now)
        if run := cluster.runs.get(made.name):
            has_reserved_room = any(it.slots and not it.firm for it in cluster.reservations.values())
            started = time.process_time()
            cluster.remove_run(run)
            decisions = plan(cluster, now).decisions
            seconds = time.process_time() - started
            counts = (sum(isinstance(decision, kind) for decision in decisions) for kind in (Start, Evict))
            yield Sample(seconds, has_reserved_room, *counts)


def _put_on_nodes(cluster: Cluster, job: Job, nodes: set[str]) -> None:
    slots = search_for(cluster, job, nodes).find(cluster.queue(job.spec).prospects.ways[0]) or []
    cluster.add_run(Run(job.key, job.spec.team, slots, total_of(slots), job.queued, job.place, is_gang=len(nodes) > 1))


def _come_to_rest(timeline: Timeline, now: float) -> None:
    while True:
        list(timeline.move_to(now))
        timeline.plan()
        if timeline.next_event > now:
            return
