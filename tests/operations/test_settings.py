import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

import portal.settings


def test_no_secret_has_a_default(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUQUOTA_SECRET_KEY")
    monkeypatch.setenv("GPUQUOTA_DATA_DIR", str(tmp_path))
    values = runpy.run_path(portal.settings.__file__)
    secrets = {name: value for name, value in values.items() if name.endswith(("_KEY", "_SECRET", "_TOKEN"))}
    assert "SECRET_KEY" in secrets
    assert not any(secrets.values())


@pytest.mark.parametrize(
    ("name", "value"), [("LOG_FORMAT", "xml"), ("KEEP_WORKLOAD_DAYS", "-1"), ("KEEP_AUDIT_DAYS", "1y")]
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"GPUQUOTA_{name}", value)
    with pytest.raises(ImproperlyConfigured, match=f"GPUQUOTA_{name}"):
        runpy.run_path(portal.settings.__file__)
