"""Signing in. docs/access.md describes each variable."""

import re
from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured

from portal.environment import flag, text, words

_HOST = r"([a-z0-9][-a-z0-9.]*|\[[0-9a-f]*(:[0-9a-f]*){2,7}\])(:\d{1,5})?"
_LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?"

_public_url = text("PUBLIC_URL", "", f"(?i)https?://{_HOST}/?", "an address with no path, such as https://gpus.example")
_tls = _public_url.lower().startswith("https:")
PUBLIC_URL = _public_url.lower().rstrip("/").removesuffix(":443" if _tls else ":80")  # as a browser spells an origin
PUBLIC_HOSTS = [re.sub(r"^https?://|:\d+$", "", PUBLIC_URL)] if PUBLIC_URL else []
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
CSRF_COOKIE_SECURE = SESSION_COOKIE_SECURE = _tls
# The portal serves no TLS itself, so an https address means at least one proxy.
PROXY_COUNT = int(text("PROXY_COUNT", "1" if _tls else "0", r"\d", "a number from 0 to 9"))
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if PROXY_COUNT else None

LOCAL_LOGIN = flag("LOCAL_LOGIN", True)

# Tokens are trusted because they come straight from the provider, so that connection must be TLS.
OIDC_ISSUER = text(
    "OIDC_ISSUER", "", rf"(?i)(https://{_HOST}|http://{_LOOPBACK})(/[^\s?#]*)?", "an https address"
).rstrip("/")
OIDC_CLIENT_ID = text("OIDC_CLIENT_ID")
OIDC_CLIENT_SECRET = text("OIDC_CLIENT_SECRET")
if bool(OIDC_ISSUER) != bool(OIDC_CLIENT_ID):
    raise ImproperlyConfigured("GPUQUOTA_OIDC_ISSUER and GPUQUOTA_OIDC_CLIENT_ID must be set together")
OIDC_NAME = text("OIDC_NAME", "single sign-on")
OIDC_SCOPES = sorted({"openid", *text("OIDC_SCOPES", "profile email").replace(",", " ").split()})
OIDC_LOGIN_CLAIM = text("OIDC_LOGIN_CLAIM", "email")
OIDC_GROUPS_CLAIM = text("OIDC_GROUPS_CLAIM", "groups")
OIDC_ADMIN_GROUPS = words("OIDC_ADMIN_GROUPS")
OIDC_AUDITOR_GROUPS = words("OIDC_AUDITOR_GROUPS")
OIDC_LAPSE_TIME = timedelta(days=int(text("OIDC_LAPSE_DAYS", "30", r"[1-9]\d{0,3}", "a whole number of days above 0")))

ACCOUNT_APPS = ["quotas.accounts.apps.AllauthAccounts", "quotas.accounts.apps.AllauthProviders"]
ACCOUNT_MIDDLEWARE: list[str] = []
SOCIALACCOUNT_ADAPTER = "quotas.accounts.oidc.Hooks"
SOCIALACCOUNT_REQUESTS_TIMEOUT = 10

AUTH_USER_MODEL = "quotas.User"
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
SESSION_COOKIE_AGE = 12 * 3600
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
