"""The webhooks have a TLS port to themselves."""

from portal.scheduler_settings import *  # noqa: F403

ROOT_URLCONF = "scheduler_api.webhooks"
