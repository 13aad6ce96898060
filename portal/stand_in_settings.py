"""The scheduler API's server with the speed benchmark's stand-in extenders in place of its views."""

from portal.scheduler_settings import *  # noqa: F403

ROOT_URLCONF = "quotas.bench.speed.stand_ins"
