import pytest
import yaml

from quotas.ledger.state import current_policy
from quotas.planner import load
from tests.importers.sources import convert, notes, refusal, sample
from tests.policy.documents import apply_file

BARE = list(yaml.safe_load_all(sample("crane")))[1]["data"]["policy.yaml"]


@pytest.mark.parametrize("text", [sample("crane"), BARE], ids=["configmap", "bare"])
def test_the_policy_is_kept_and_refuses_the_same_nodes(db, text):
    imported = convert("crane", text)
    assert yaml.safe_load(imported.document)["load"] == yaml.safe_load(BARE)["spec"]
    assert "priority[1]: mem_usage_avg_5m has no period" in notes(imported)
    apply_file(imported.document)
    readings = {"cpu_usage_avg_5m": {"at-limit": 0.8, "hot": 0.81}}
    assert list(load.over_limit(load.limits(current_policy().load), readings)) == ["hot"]


def test_faults_have_a_place():
    assert refusal("crane", BARE.replace("Pecent", "Percent")) == (
        "in: line 10: DynamicSchedulerPolicy: spec.predicate[0].maxLimitPercent: "
        "unknown key; did you mean 'maxLimitPecent'?"
    )
    assert "spec.syncPolicy[0].period: '1d' is not a duration" in refusal("crane", sample("crane").replace("90s", "1d"))
    assert "a portal has one policy for load" in refusal("crane", BARE, BARE.replace("90s", "2m"))
