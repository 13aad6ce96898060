"""The webhooks have a TLS port to themselves."""

from typing import Any

from portal.scheduler_settings import *  # noqa: F403
from portal.settings import DATABASES

ROOT_URLCONF = "scheduler_api.webhooks"

# A call must give up on the ledger's lock, and answer, before the API server gives up on the call.
LOCK_SECONDS = 8
_options: Any = DATABASES["default"]["OPTIONS"]
if "sqlite" in str(DATABASES["default"]["ENGINE"]):
    _options["timeout"] = LOCK_SECONDS
elif _options.get("options"):
    _options["options"] += f" -c lock_timeout={LOCK_SECONDS}s"
