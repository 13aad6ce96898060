"""allauth speaks the protocol and nothing more, so its own start-up is left out: it would load the HTTP and JWT
libraries for every command, and insist on a middleware that the scheduler API must not have."""

from django.apps import AppConfig


class AllauthAccounts(AppConfig):
    name = "allauth.account"
    default_auto_field = "django.db.models.AutoField"  # as in its migrations


class AllauthProviders(AppConfig):
    name = "allauth.socialaccount"
    default_auto_field = "django.db.models.AutoField"
