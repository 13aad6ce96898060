"""Cost as a count, which is the same on every machine."""

import sys
import threading


def calls_in(function, *arguments):
    """The calls of Python functions that it makes, also in threads that it starts."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(count)
    threading.settrace(count)
    try:
        function(*arguments)
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])
    return calls
