import shutil

import pytest

from quotas.sandbox.errors import SandboxError
from tests import programs


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUQUOTA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", ["chromium", "promtool"])
def test_a_program_on_the_path_is_used_and_nothing_is_fetched(name, tmp_path, monkeypatch):
    shutil.copy(shutil.which("true"), tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert getattr(programs, name)() == tmp_path / name
    assert not (tmp_path / "cache").exists()


def test_a_program_that_cannot_be_fetched_is_an_error_each_time(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"need promtool.*Put it on the PATH"):
            programs.promtool()
