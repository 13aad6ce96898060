"""The day's nodes and jobs as Kubernetes objects."""

from collections.abc import Iterator

from quotas.bench.day.excerpt import Excerpt
from quotas.kube.client import Json
from quotas.kube.formats.gang_names import GANG, GANG_SIZE
from quotas.kube.formats.wishes import MAX_RUN_SECONDS
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.sandbox import manifests

MODEL_LABEL = "model.sandbox.gpuquota.io/{}"


def cluster(excerpt: Excerpt) -> Iterator[Json]:
    scenario = excerpt.scenario
    snapshot = Snapshot(PolicyIndex(excerpt.policy), scenario.nodes, {})
    yield from map(manifests.namespace, sorted({job.owner for job in scenario.jobs}))
    for priority in {job.priority for job in scenario.jobs} - {0}:
        yield manifests.priority_class(_class_of(priority), priority)
    for node in scenario.nodes:
        models = {MODEL_LABEL.format(model.lower()): "true" for model in snapshot.capacity(node.name)}
        yield manifests.node(node.name, node.allocatable[manifests.GPU], labels={**node.labels, **models})


def pods(excerpt: Excerpt, index: int, attempt: int) -> list[Json]:
    """Each attempt has names of its own. The first of a job that is under way is born on its nodes."""
    job, name = excerpt.scenario.jobs[index], f"job-{index}-{attempt}"
    slots = () if attempt else excerpt.scenario.under_way.get(index, ())
    members = [(job.pods[slot.part], slot.node) for slot in slots for _ in range(slot.copies)]
    members = members or [(alike, "") for alike in job.pods for _ in range(alike.copies)]
    made, size = [], len(members)
    for number, (alike, node) in enumerate(members):
        pod = manifests.pod(
            f"{name}-{number}",
            job.owner,
            alike.gpus,
            priority_class=_class_of(job.priority) if job.priority else None,
            node_selector={MODEL_LABEL.format(alike.model.lower()): "true"} if alike.model else None,
            node_name=node or None,
            labels={GANG: name, GANG_SIZE: str(size)} if size > 1 else None,
        )
        pod["spec"]["terminationGracePeriodSeconds"] = 0  # as in a replay, stopping takes no time
        if job.max_run:
            pod["metadata"]["annotations"][MAX_RUN_SECONDS] = str(round(job.max_run / excerpt.speed))
        made.append(pod)
    return made


def _class_of(priority: int) -> str:
    return f"priority-{priority}"
