import tracemalloc


def peak_of(action):
    """What it returns, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
