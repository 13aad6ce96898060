"""Keeps a slow task from filling the worker's pool of threads."""

from threading import Lock
from typing import Any

from celery import Task

THREADS_PER_CALL = 2  # one runs, and one waits for it

_locks: dict[str, tuple[Lock, Lock]] = {}


class CoalescedTask(Task):  # type: ignore[type-arg]
    """In one worker, calls with the same arguments run one at a time, and at most one of them waits.

    Further calls are dropped. That loses nothing, since the one that waits has yet to read the database.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        waiting, running = _locks.setdefault(repr((self.name, args, kwargs)), (Lock(), Lock()))
        if waiting.acquire(blocking=False):
            with running:
                waiting.release()
                self.run(*args, **kwargs)
