import pytest
import yaml

from quotas.planner.resources import VCUDA_CORE, VCUDA_MEMORY
from tests.importers.sources import convert, notes, refusal, sample, teams
from tests.policy.documents import apply_file

NODES = {"p40-training": ("P40", "training"), "p40-public": ("P40", "public"), "v100": ("V100", "training")}
OWN_LABELS = {"GPUModelLabel": "example.com/model", "GPUPoolLabel": "example.com/pool", "SkipBindTime": 300}


@pytest.mark.parametrize("config", [None, OWN_LABELS])
def test_admits_what_gpu_admission_would(world, config):
    apply_file(convert("gpu-admission", sample("gpu-admission"), config or "").document)
    keys = (
        ("example.com/model", "example.com/pool")
        if config
        else [f"gaia.tencent.com/gpu-{k}" for k in ("model", "pool")]
    )
    for name, values in NODES.items():
        labels = dict(zip(keys, values, strict=True))
        world.add_nodes(name, labels=labels, allocatable={VCUDA_CORE: 800, VCUDA_MEMORY: 800})
    world.list_pods()

    def admits(namespace, cores, node):
        return bool(world.filter(world.pod(namespace, requests={VCUDA_CORE: cores, VCUDA_MEMORY: 1}), [node]).passed)

    assert not admits("vision", 100, "p40-public")
    assert not admits("speech", 100, "v100")
    assert not admits("web", 10, "p40-public")
    assert not admits("vision", 300, "p40-training")
    assert admits("vision", 200, "p40-training")
    assert admits("vision", 100, "v100")
    assert admits("speech", 300, "p40-public")
    assert [admits("ops", 50, node) for node in ("p40-training", "p40-public", "p40-public")] == [True, True, False]
    assert admits("not-listed", 400, "v100")


def test_bare_quotas_without_pools_need_only_teams():
    imported = convert("gpu-admission", {"lab": {"quota": {"M40": 4}, "owner": "ada"}, "Lab *": {"quota": {}}})
    assert list(yaml.safe_load(imported.document)) == ["apiVersion", "kind", "teams"]
    assert [team.get("namespaces") for team in teams(imported).values()] == [None, ["lab"]]
    assert "lab.owner: left out" in notes(imported)
    assert "no namespace can have this name" in notes(imported)


def test_faults_inside_the_configmap_have_a_place():
    text = sample("gpu-admission")
    assert "data.gpu_quota.vision.quota.P40: '-2' is not a number" in refusal(
        "gpu-admission", text.replace(": 2", ": -2")
    )
    assert "data.gpu_quota: in this text, line 3: not valid" in refusal("gpu-admission", text.replace('"]},', '"]}', 1))
    assert "reads only one of these" in refusal("gpu-admission", text, text)
