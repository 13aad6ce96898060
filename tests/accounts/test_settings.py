import runpy
import subprocess
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from portal.settings import accounts
from tests.accounts.helpers import PASSWORD


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"GPUQUOTA_{name}", value)
        return runpy.run_path(accounts.__file__)

    return read


def test_signing_in_behind_a_tls_proxy(ada, read, settings):
    values = read(PUBLIC_URL="https://GPUs.example:443/")
    for name in ("CSRF_TRUSTED_ORIGINS", "CSRF_COOKIE_SECURE", "SESSION_COOKIE_SECURE"):
        setattr(settings, name, values[name])
    settings.ALLOWED_HOSTS = values["PUBLIC_HOSTS"]
    assert values["PROXY_COUNT"] == 1
    client = Client(enforce_csrf_checks=True, headers={"Host": "gpus.example"})
    cookie = client.get("/login/").cookies["csrftoken"]
    fields = {"username": "ada", "password": PASSWORD, "csrfmiddlewaretoken": cookie.value}
    assert client.post("/login/", fields, headers={"Origin": "https://elsewhere.invalid"}).status_code == 403
    response = client.post("/login/", fields, headers={"Origin": "https://gpus.example"})
    assert cookie["secure"]
    assert response.cookies["sessionid"]["secure"]


def test_a_plain_public_url_trusts_no_proxy(read):
    values = read(PUBLIC_URL="http://[2001:db8::1]:8000")
    assert values["PUBLIC_HOSTS"] == ["[2001:db8::1]"]
    assert (values["PROXY_COUNT"], values["SESSION_COOKIE_SECURE"]) == (0, False)


def test_scopes_always_hold_openid(read):
    assert read(OIDC_SCOPES="email, groups profile")["OIDC_SCOPES"] == ["email", "groups", "openid", "profile"]


@pytest.mark.parametrize(
    "variables",
    [
        {"PUBLIC_URL": "gpus.example"},
        {"PUBLIC_URL": "https://gpus.example/portal"},
        {"PUBLIC_URL": "https://[:]"},
        {"OIDC_ISSUER": "http://id.example", "OIDC_CLIENT_ID": "portal"},
        {"OIDC_ISSUER": "http://localhost.example", "OIDC_CLIENT_ID": "portal"},
        {"OIDC_ISSUER": "https://id.example"},
        {"PROXY_COUNT": "-1"},
    ],
)
def test_a_bad_setting_is_named(read, variables):
    with pytest.raises(ImproperlyConfigured, match=f"GPUQUOTA_{next(iter(variables))}"):
        read(**variables)


def test_other_processes_start_without_the_oidc_libraries(monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "portal.scheduler_settings")
    script = "import django, sys; django.setup(); print(*{'jwt', 'oauthlib', 'requests'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
