"""What a plan leaves to a pod that the scheduler has brought nodes for."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from quotas.planner import refusals
from quotas.planner.amounts import ANY, covers
from quotas.planner.cluster import Cluster
from quotas.planner.jobs import Job, Slot
from quotas.planner.plan import search_for
from quotas.planner.refusals import Refusal
from quotas.planner.reserving import backfillable

Closed = dict[Refusal, list[str]]


def closed_to(
    cluster: Cluster,
    job: Job,
    nodes: Sequence[str],
    now: float,
    own: Sequence[Slot],
    leaving: Mapping[str, Sequence[Slot]],
    *,
    is_watched: bool,
) -> Closed:
    """For a job of one pod. `own` is room that is planned for it, and `leaving` is what victims would give up.

    With `is_watched`, a node that the plan has as full is closed too.
    """
    (pods,), room, snapshot = job.spec.pods, cluster.room, cluster.snapshot
    search, closed = search_for(cluster, job, own=own), defaultdict[Refusal, list[str]](list)
    inside = search.open_values() if job.spec.same and search.beside else ()
    usable = [
        *own,
        *(slot for it in backfillable(cluster, job.spec.max_run, now) for slot in it.slots if slot not in own),
    ]
    with room.without([*usable, *(slot for slots in leaving.values() for slot in slots)]):
        for node_class, names in snapshot.by_class(nodes).items():
            amount = snapshot.charge(dict(pods.requests), names[0]).get(ANY, 0) if node_class else 0
            takes = cluster.catalogue.takes(pods, amount)
            # A claim's amount is only the worst case, and victims without GPUs are not known.
            is_exact = is_watched and any(name in snapshot.nodes[names[0]].allocatable for name, _ in pods.requests)
            for node in names if amount else ():
                if inside and cluster.domains.value(job.spec.same, node) not in inside:
                    closed[refusals.OTHER_DOMAIN].append(node)
                elif node in cluster.promised and room.lacks(node, takes[:1] if leaving else takes):
                    closed[refusals.NODE_KEPT].append(node)
                elif is_exact and node in room.free and room.free[node][ANY] < amount:
                    closed[refusals.NO_ROOM].append(node)
    return dict(closed)


def move(cluster: Cluster, job: Job, own: Sequence[Slot], among: Collection[str]) -> list[Slot]:
    """Other slots for pods of one shape, that cost no more than their own. Empty if there are none."""
    ways = cluster.queue(job.spec).prospects.ways
    search = search_for(cluster, job, among, own)
    with cluster.room.without(own):
        found = (search.find(way) for way in ways if not own or covers(own[0].demand, way.parts[0].choices[0].demand))
        return next(filter(None, found), [])
