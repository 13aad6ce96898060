"""The scheduler API is a server of its own, with nothing between a request and its view."""

from portal.settings import *  # noqa: F403
from portal.settings import DATABASES

ROOT_URLCONF = "scheduler_api.urls"
MIDDLEWARE: list[str] = []  # type: ignore[no-redef]
DATA_UPLOAD_MAX_MEMORY_SIZE = None  # type: ignore[assignment]  # the views have their own limit
DATABASES["default"]["CONN_HEALTH_CHECKS"] = False  # one failed call after a restart is cheaper than a ping for each
