"""Each directory here is the record of one release. docs/development.md says how to add one."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
RELEASES = sorted(path.parent.name for path in HERE.glob("*/interface.json"))
SETTINGS = {
    "GPUQUOTA_SECRET_KEY": "signs the sessions in the dumps",
    "GPUQUOTA_TIME_ZONE": "Europe/Berlin",
    "GPUQUOTA_CLUSTER_NAME": "north",
    "GPUQUOTA_PROMETHEUS_URL": "http://prometheus.invalid",  # only the worker would call it
}


def read(release, name):
    text = (HERE / release / name).read_text(encoding="utf-8")
    return json.loads(text) if name.endswith(".json") else text


def run(*arguments, directory, database=None, given=None, tree=ROOT, **variables):
    """What Python prints when it runs in a source tree, with the portal's data in `directory`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GPUQUOTA_", "DJANGO_"))}
    environment |= SETTINGS | {
        "GPUQUOTA_DATA_DIR": str(directory / "data"),
        "GPUQUOTA_DATABASE_URL": database.url if database else "",
        "DJANGO_SETTINGS_MODULE": "portal.settings",
        "PYTHONPATH": os.pathsep.join(map(str, [tree, HERE])),
        "LOGNAME": "operator",
    }
    command, given = [sys.executable, *arguments], json.dumps(given)
    result = subprocess.run(command, input=given, cwd=tree, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    sys.stderr.write(result.stderr)
    return result.stdout


def answers_to(calls, now, **place):
    return json.loads(run(HERE / "driver.py", given={"now": now, "calls": calls}, **place))
