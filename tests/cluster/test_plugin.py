import json
import subprocess

from quotas.sandbox import programs
from tests.api.test_commands import stub
from tests.api.test_terminal import install_plugin


def test_kubectl_finds_the_plugin_and_passes_on_its_options_and_exit_code(tmp_path):
    kubectl = programs.install("etcd", "kubernetes-server=1.34", "kubernetes-client=1.34") / "kubectl"
    with stub(200, json.dumps({"results": [], "next_page": None}).encode()) as (url, asked):
        command = [kubectl, "gpuquota", "queue", "-n", "vision", "-o", "json", "--server", url, "--token", "t"]
        environment = install_plugin(tmp_path)
        assert json.loads(subprocess.check_output(command, env=environment)) == {"results": []}
    assert asked == ["/api/v1/queue/?namespace=vision&page_size=500"]
    wrong = subprocess.run([kubectl, "gpuquota", "fit"], env=environment, capture_output=True, text=True)
    assert (wrong.returncode, wrong.stderr.splitlines()[0]) == (2, "Usage: kubectl gpuquota fit [OPTIONS]")
