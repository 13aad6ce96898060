import os
import subprocess
import sys

import pytest


def runner(directory, program=(sys.executable, "-m", "portal")):
    """Runs the command on a SQLite database of its own. Other keywords are settings, less their prefix."""

    def run(*arguments, stdin="", status=0, **settings):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("GPUQUOTA_", "DJANGO_"))}
        environment |= {f"GPUQUOTA_{k}": v for k, v in {"DATA_DIR": str(directory / "data"), **settings}.items()}
        result = subprocess.run(
            [*program, *arguments], input=stdin, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="package")
def gpuquota(tmp_path_factory):
    """One database for all these tests, since setting one up is the slow part."""
    return runner(tmp_path_factory.mktemp("commands"))
