"""The quota table by the command, on the portal's machine and from elsewhere."""

from click.testing import CliRunner

from portal.cli import gpuquota
from tests.importers.sources import convert


def run(*arguments):
    return CliRunner().invoke(gpuquota, arguments)


def test_export_here_and_from_elsewhere(portal, tmp_path):
    export = ["export", "--server", portal.url, "--format"]
    here = portal.run("export", "--format", "csv").stdout
    assert "research,any,8,,research," in here.splitlines()
    assert run(*export, "csv", "--token", portal.token).stdout == here
    assert "refused the token" in run(*export, "csv", "--token", "wrong").stderr
    (tmp_path / "quotas.xlsx").write_bytes(run(*export, "xlsx", "--token", portal.token).stdout_bytes)
    (tmp_path / "~$quotas.xlsx").write_text("Excel's lock")
    assert run("import", "table", str(tmp_path)).stdout == convert("table", here).document
