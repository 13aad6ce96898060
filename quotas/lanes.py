"""Work that must not wait for other work. Each lane is a thread that does its jobs in turn and then ends."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from django.conf import settings
from django.db import connections

from quotas import children

log = logging.getLogger(__name__)

Job = tuple[Callable[..., object], tuple[Hashable, ...], tuple[tuple[str, Hashable], ...]]

_CHILD = "import django, pkgutil, sys; django.setup(); pkgutil.resolve_name(sys.argv[1])(int(sys.argv[2]))"

_changed = threading.Condition()
_waiting: dict[str, list[Job]] = {}  # has a key for each lane that runs


def submit(lane: str, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """A job that already waits is not added again, so a slow lane builds no backlog."""
    job = (function, args, tuple(kwargs.items()))
    with _changed:
        if lane not in _waiting:
            threading.Thread(target=_work, args=[lane], name=lane, daemon=True).start()
        if job not in _waiting.setdefault(lane, []):
            _waiting[lane].append(job)


def wait(seconds: float) -> bool:
    """Did every lane finish in this time?"""
    with _changed:
        return _changed.wait_for(lambda: not _waiting, seconds)


def in_child(function: Callable[[int], object], number: int) -> None:
    """For long computing, which in a thread would slow every other lane through the interpreter's lock."""
    command = [sys.executable, "-P", "-c", _CHILD, f"{function.__module__}:{function.__qualname__}", str(number)]
    child = children.spawn(command, env=os.environ | {"GPUQUOTA_KUBECONFIG": settings.KUBECONFIG})
    if status := child.wait():
        raise ChildProcessError(f"{function.__qualname__}({number}) exited with status {status}")


def _work(lane: str) -> None:
    while job := _next(lane):
        function, args, kwargs = job
        try:
            function(*args, **dict(kwargs))
        except Exception:
            log.exception("A job in the lane %r failed", lane)
        finally:
            connections.close_all()


def _next(lane: str) -> Job | None:
    with _changed:
        if _waiting[lane]:
            return _waiting[lane].pop(0)
        del _waiting[lane]
        _changed.notify_all()
        return None
