"""Preview an edit, save it, let the world run, and find the same starts and evictions.

PREVIEW_SEEDS=0:500 draws other cases than the usual few.
"""

import os
import random

import pytest

from quotas.access.rules import Viewer
from quotas.audit.models import Via
from quotas.ledger import state
from quotas.planner.taints import desired_taints
from quotas.planner.tolerations import keeps_off
from quotas.policy.editing import objects
from quotas.policy.spec import InvalidPolicyError, parse_policy
from tests.answers.edits import TAINT, Site, draw_edit, draw_policy
from tests.lending.stage import Stage
from tests.world import PRODUCT

ADMIN, AUDITOR = Viewer("admin", Via.API, is_admin=True), Viewer("auditor", Via.API, is_auditor=True)
NODES = {"a100-1": 8, "a100-2": 8, "t4-1": 8}
SITE = Site(("red", "blue", "green"), "lab", {"a100": 16, "t4": 8}, ({PRODUCT: "t4"}, {"rack": "a100-1"}))
GIVEN = os.environ.get("PREVIEW_SEEDS")
SEEDS = range(*map(int, GIVEN.split(":"))) if GIVEN else (28, 39, 45, 86, 116)  # each starts or evicts pods


class TaintingStage(Stage):
    """Also the worker, which writes the policy's taints, and the controller that evicts for them."""

    def __init__(self, world, *, gated):
        super().__init__(world, NODES, gated=gated, choose=self.fullest)
        self.taints = {name: [] for name in NODES}
        self.can_use = lambda pod, node: not any(keeps_off(it, pod.tolerations) for it in self.taints[node])

    def fullest(self, nodes):
        return min(nodes, key=lambda node: (node.split("-")[0], self.free(node)))

    def write_taints(self):
        snapshot = state.current_snapshot()
        for name, node in snapshot.nodes.items():
            if (wanted := desired_taints(snapshot.policy_index.policy, node)) != self.taints[name]:
                self.taints[name] = wanted
                self.world.taint(name, *wanted)
                fatal = any(taint["effect"] == "NoExecute" for taint in wanted)
                gone = [pod for pod in self.pods.values() if fatal and pod.node == name and not self.can_use(pod, name)]
                self.evicted += gone
                self.end(*gone, succeeded=False)

    def running(self):
        return {pod.name for pod in self.pods.values() if pod.node}


def draw_world(world, chance):
    sections = draw_policy(chance, SITE)
    world.start(*sections.pop("teams"), nodes=[], **sections)
    for name, gpus in NODES.items():
        world.add_nodes(name, gpus=gpus, labels={"rack": name})
    stage = TaintingStage(world, gated=chance.random() < 0.5)
    for number in range(chance.randint(7, 11)):
        facts = {"priority": chance.choice([0, 0, 5]), "never_preempts": True}
        facts |= chance.choice([{}, {}, {"max_run_seconds": 5000}])
        facts |= chance.choice([{}, {}, {"tolerations": ({"key": TAINT, "operator": "Exists"},)}])
        facts |= chance.choice([{}, {}, {"owner_kind": "StatefulSet", "owner_name": f"set-{number}"}])
        namespace, gpus = chance.choice(SITE.teams), chance.choice([2, 4, 4, 8])
        if chance.random() < 0.25:
            for _ in range(chance.choice([2, 2, 3])):
                stage.submit(namespace, gpus, gang=f"Gang/{number}", gang_size=2, **facts)
        else:
            stage.submit(namespace, gpus, **facts)
        stage.settle(chance.randint(1, 20))
    for wait in (1, 1, 1, chance.choice([1, 1000]), 1, 1):
        stage.settle(wait)
    return stage


def draw_preview(chance):
    """Of a valid edit. Most edits move no pod, so one that does is preferred."""
    found = []
    while len(found) < 3 and not (found and (found[-1][1].effects.starting or found[-1][1].effects.evictions)):
        patch = parse_policy(draw_edit(chance, SITE))
        try:
            found.append((patch, objects.apply_document(AUDITOR, patch, dry_run=True)))
        except InvalidPolicyError:
            continue
    return found[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_what_a_preview_names_is_what_happens(world, seed):
    chance = random.Random(seed)
    stage = draw_world(world, chance)
    patch, foreseen = draw_preview(chance)
    effects, ran, earlier = foreseen.effects, stage.running(), len(stage.evicted)
    assert objects.apply_document(ADMIN, patch, dry_run=True) == foreseen
    assert objects.apply_document(ADMIN, patch, allow_evictions=True) == foreseen

    stage.write_taints()
    for wait in (0, 1, 1, 5, 1, 1, 5, 1):
        stage.settle(wait)
    evicted = {pod.name for pod in stage.evicted[earlier:] if pod.node}  # a gang's waiting pods go with it
    assert {pod.name for pod in effects.evictions} == evicted & ran, patch.as_document()
    assert {pod.name for pod in effects.starting} == (stage.running() | evicted) - ran, patch.as_document()
