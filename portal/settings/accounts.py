"""Signing in."""

from datetime import timedelta

from portal.environment import text, words

ACCOUNT_APPS: list[str] = []
ACCOUNT_MIDDLEWARE: list[str] = []

OIDC_ADMIN_GROUPS = words("OIDC_ADMIN_GROUPS")
OIDC_AUDITOR_GROUPS = words("OIDC_AUDITOR_GROUPS")
OIDC_LAPSE_TIME = timedelta(days=int(text("OIDC_LAPSE_DAYS", "30", r"[1-9]\d{0,3}", "a whole number of days above 0")))

AUTH_USER_MODEL = "quotas.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
