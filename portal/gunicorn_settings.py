"""Shared by the servers. Naming this module also stops gunicorn from reading a file in the working directory."""

import os
import shutil
import tempfile
from typing import Any

from gunicorn import glogging

from portal import logs


class _Logger(glogging.Logger):  # type: ignore[misc]
    """Not `logconfig_dict`, which also turns on the access log."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        if logs.wants_json():
            for handler in self.error_log.handlers:
                handler.setFormatter(logs.json_formatter())


worker_class = "gthread"
graceful_timeout = 3
loglevel = "warning"
logger_class = _Logger
control_socket_disable = True


def when_ready(server: Any) -> None:
    """Before the first worker starts. Each counts its calls in a file here, so that any can report them all."""
    if server.cfg.env.get("DJANGO_SETTINGS_MODULE") == "portal.scheduler_settings":
        server.metrics_dir = os.environ["PROMETHEUS_MULTIPROC_DIR"] = tempfile.mkdtemp(prefix="gpuquota-metrics-")


def on_exit(server: Any) -> None:
    if directory := getattr(server, "metrics_dir", None):
        shutil.rmtree(directory, ignore_errors=True)
