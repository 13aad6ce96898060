"""Keeps a set of processes running until it is told to stop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Mapping

from quotas.common import children

log = logging.getLogger(__name__)

RESTART_SECONDS = 2


def stop_signal() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def supervise(commands: Mapping[str, list[str]], started: Callable[[], None]) -> None:
    stopping = stop_signal()
    running = {name: children.spawn(command) for name, command in commands.items()}
    started_at = dict.fromkeys(running, time.monotonic())
    try:
        started()
        while not stopping.wait(0.2):
            for name, child in running.items():
                if child.poll() is not None and time.monotonic() - started_at[name] > RESTART_SECONDS:
                    log.warning("The %s exited with status %s; starting it again", name, child.returncode)
                    running[name], started_at[name] = children.spawn(commands[name]), time.monotonic()
    finally:
        children.stop(running.values())
