"""Named locks across processes, for work too long to hold the ledger's lock."""

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.db import connection


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Waits for the lock. A process that dies lets go of it."""
    if connection.vendor == "sqlite":
        with Path(f"{connection.settings_dict['NAME']}.{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    key = zlib.crc32(f"gpuquota.{name}".encode())
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [key])
        try:
            yield
        finally:
            cursor.execute("SELECT pg_advisory_unlock(%s)", [key])
