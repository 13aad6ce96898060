"""Child processes that never outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
STOP_SECONDS = 10

_CALL = "import django, pkgutil, sys; django.setup(); pkgutil.resolve_name(sys.argv[1])(int(sys.argv[2]))"

# Looked up here because the dynamic linker is not safe to call between fork and exec.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def spawn(
    command: Sequence[str | Path], *, orphan_signal: signal.Signals = signal.SIGTERM, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a child. On Linux it gets `orphan_signal` when the calling thread dies, so call from the main thread."""
    parent = os.getpid()

    def end_with_parent() -> None:
        if _prctl:
            _prctl(PR_SET_PDEATHSIG, int(orphan_signal))
            if os.getppid() != parent:  # it died before the request was made
                os._exit(1)

    return subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=end_with_parent, **options)


def call(function: Callable[[int], object], number: int, env: Mapping[str, str]) -> None:
    """Run `function(number)` in a child, with Django set up and `env` added to the environment, and wait for it."""
    command = [sys.executable, "-P", "-c", _CALL, f"{function.__module__}:{function.__qualname__}", str(number)]
    if status := spawn(command, env={**os.environ, **env}).wait():
        raise ChildProcessError(f"{function.__qualname__}({number}) exited with status {status}")


def stop(children: Iterable[subprocess.Popen[bytes]]) -> None:
    children = list(children)
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
