"""Keeping the lead among several watchers, however long the API server takes to answer."""

import logging
import threading
import time
from typing import Self

from django.db import DatabaseError, InterfaceError, connection

from quotas.ledger import lock as ledger

log = logging.getLogger(__name__)

RENEW_SECONDS = 2
HUNG_SECONDS = 300  # far more than any one call may take


class Lease(threading.Thread):
    """Renewed from a thread of its own. It runs out when the process dies or freezes, or the watcher hangs."""

    def __init__(self, watcher: str) -> None:
        super().__init__(daemon=True, name="lease")
        self._watcher, self._ended = watcher, threading.Event()
        self._progressed_at = time.monotonic()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def note_progress(self) -> None:
        self._progressed_at = time.monotonic()

    def run(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            try:
                if time.monotonic() < self._progressed_at + HUNG_SECONDS:
                    ledger.renew_lease(self._watcher)
            except (DatabaseError, InterfaceError) as error:
                log.warning("Could not renew the watcher's lease: %s", error)
                connection.close()
        connection.close()
