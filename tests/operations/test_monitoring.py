"""The shipped rules and dashboard, against promtool and a real Prometheus."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import urllib3
import yaml
from django.test import Client

from tests import programs
from tests.extender import wire
from tests.load.servers import prometheus

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus"
ALERTS = yaml.safe_load((RULES / "alerts.yaml").read_text())["groups"][0]["rules"]


@pytest.mark.parametrize("name", ["alerts", "load-rules"])
def test_promtool_accepts_the_rules_and_their_tests_pass(name):
    for arguments in (["check", "rules", "--lint-fatal", f"{name}.yaml"], ["test", "rules", f"{name}.test.yaml"]):
        result = subprocess.run([programs.promtool(), *arguments], cwd=RULES, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_fires_in_some_test():
    cases = yaml.safe_load((RULES / "alerts.test.yaml").read_text())["tests"]
    fired = {test["alertname"] for case in cases for test in case["alert_rule_test"] if test.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in ALERTS}


@pytest.mark.usefixtures("scheduler_api")
def test_every_query_finds_data_and_two_replicas_count_once(cast, tmp_path):
    cast.world.see(cast.world.pod("sales"), node="t4-1")
    dashboard = json.loads((DEPLOY / "grafana" / "gpuquota.json").read_text())

    def export():
        wire.post("filter", wire.by_name(wire.pod(namespace="vision-ns")))
        lines = [line for line in Client().get("/metrics").text.splitlines() if not line.startswith("#")]
        series = [re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)", line).groups("") for line in lines]
        server.export(*(f'{name}{{instance="{to}",{rest}}} {value}' for name, rest, value in series for to in "ab"))

    def values(query):
        query = re.sub(r"\$(cluster|team|model)\b", ".*", query).replace("$__rate_interval", "5m")
        reply = urllib3.request("GET", f"{server.url}/api/v1/query", fields={"query": query}, timeout=30).json()
        assert reply["status"] == "success", reply
        return [float(series["value"][1]) for series in reply["data"]["result"]]

    with prometheus(tmp_path) as server:
        export()
        export()  # a rate needs two samples
        shown = {p["title"]: [values(target["expr"]) for target in p["targets"]] for p in dashboard["panels"]}
        assert [title for title, results in shown.items() if not all(results)] == []
        assert shown["GPUs in use"] == [[4 / 16]]
        assert sorted(shown["Use and limit by team"][1]) == [2, 4, 8]
        for variable in dashboard["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert label == variable["name"]
            assert values(selector)
        for name in {name for rule in ALERTS for name in re.findall(r"gpuquota_\w+", rule["expr"])}:
            assert values(name), name
