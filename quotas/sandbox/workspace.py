"""The scratch directory of a command that runs a sandbox."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def workspace(purpose: str) -> Iterator[Path]:
    """A private temporary directory. Inside it, every request to stop unwinds like Ctrl-C, so it is always removed."""
    handlers = {number: signal.signal(number, _interrupt) for number in STOP_SIGNALS}
    try:
        with tempfile.TemporaryDirectory(prefix=f"gpuquota-{purpose}-") as directory:
            yield Path(directory)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _interrupt(*_: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # an impatient second Ctrl-C would cut the clean-up short
    raise KeyboardInterrupt
