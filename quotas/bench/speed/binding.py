"""Pods bound per second."""

from collections.abc import Iterator
from functools import partial

from quotas.bench.speed.figures import Goal, Row, compare, interleave, require
from quotas.bench.speed.lab import Lab
from quotas.bench.speed.stands import AMPLE, ROOMY, PortalStand, Stand, name_of, new_pods, plain_stand, portal_stand
from quotas.kube.client import Json
from quotas.sandbox import manifests

NODES, PODS, WARM_UP = 1000, 400, 5
UNIT = "pods/s"
RATIONED, QUOTA_KEY = "rationed", f"requests.{manifests.GPU}"


def rate_lifted(lab: Lab) -> Iterator[Row]:
    nodes = lab.sized(NODES)
    plain, ours = lab.shared(plain_stand, nodes), lab.shared(portal_stand, nodes)
    portal, nothing, bare, sampling, gated = interleave(
        lab.rounds,
        partial(_burst, ours, ours.config),
        partial(_burst, plain, plain.with_stand_in(ours.config, "passing")),
        partial(_burst, plain, _without(ours.config, "extenders")),
        partial(_burst, plain, _without(ours.config, "extenders", "percentageOfNodesToScore")),
        partial(_burst, ours, ours.config, gate=True),
    )
    yield compare(f"Binding on {nodes:,} nodes / do-nothing extender", UNIT, portal, nothing, Goal(0.75, 0.9, True))
    yield compare("Binding / bare scheduler", UNIT, portal, bare, Goal(0.45, 0.8, True))
    yield compare("Binding / bare scheduler that samples nodes", UNIT, portal, sampling, Goal(0.45, 0.8, True))
    yield compare("Binding with the gate / do-nothing extender", UNIT, gated, nothing, None)
    yield compare("Binding with the gate / bare scheduler", UNIT, gated, bare, None)
    yield compare("Do-nothing extender / bare scheduler", UNIT, nothing, bare, None)
    yield compare("Do-nothing extender / bare scheduler that samples nodes", UNIT, nothing, sampling, None)


def default_rate(lab: Lab) -> Iterator[Row]:
    nodes = lab.sized(NODES)
    plain, ours = lab.shared(plain_stand, nodes), lab.shared(portal_stand, nodes)
    limited = _without(ours.config, "clientConnection")
    stock = _without(limited, "extenders", "percentageOfNodesToScore")
    quota = _add_resource_quota(plain)
    portal, sampling, nothing, bare, rationed = interleave(
        lab.rounds,
        partial(_burst, ours, limited),
        partial(_burst, ours, _without(limited, "percentageOfNodesToScore")),
        partial(_burst, plain, plain.with_stand_in(limited, "passing")),
        partial(_burst, plain, stock),
        partial(_burst, plain, stock, namespace=RATIONED),
    )
    require(plain.plane.cluster.get(quota)["status"]["used"][QUOTA_KEY] != "0", "the ResourceQuota counted no pod")
    yield compare("Binding at the default rate limit / bare scheduler", UNIT, portal, bare, Goal(0.9, 1, True))
    yield compare("Binding at the default rate limit / ResourceQuota", UNIT, portal, rationed, Goal(0.9, 1, True))
    yield compare("Binding at the default rate limit, sampling / bare scheduler", UNIT, sampling, bare, None)
    yield compare("Do-nothing extender at the default rate limit / bare scheduler", UNIT, nothing, bare, None)


def _burst(stand: Stand, config: Json, *, namespace: str = ROOMY, gate: bool = False) -> list[float]:
    pods = new_pods(stand.lab.sized(PODS), namespace, gate=gate)
    with stand.scheduler(config):
        stand.bind(new_pods(WARM_UP, namespace, gate=gate))
        seconds = stand.bind(pods)
    gated = sum(name_of(pod) in stand.timeline.gated for pod in pods)
    require(gated == len(pods) * gate, f"{gated} of {len(pods)} pods had a gate")
    if isinstance(stand, PortalStand):
        stand.settle(running=WARM_UP + len(pods))
        require(not stand.database.bypasses(), "pods were bound without a hold")
        stand.empty()
    else:
        stand.clear(namespace)
    return [len(pods) / seconds]


def _add_resource_quota(stand: Stand) -> str:
    """Admission enforces and updates it. Only its first status is the absent controller's to write."""
    hard = {QUOTA_KEY: str(AMPLE)}
    metadata = {"name": "gpus", "namespace": RATIONED}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    stand.plane.add(manifests.namespace(RATIONED), quota)
    path = f"{manifests.collection_path(quota)}/gpus"
    stand.plane.cluster.patch(f"{path}/status", {"status": {"hard": hard, "used": {QUOTA_KEY: "0"}}})
    return path


def _without(config: Json, *keys: str) -> Json:
    return {key: value for key, value in config.items() if key not in keys}
