"""gunicorn's threaded worker, for a server that the API server calls."""

from typing import Any

from gunicorn.workers.gthread import ThreadWorker

HELLO_SECONDS = 5  # for a new connection to begin its handshake


class TlsWorker(ThreadWorker):  # type: ignore[misc]
    """In a burst the API server opens spare connections, and leaves them idle after the handshake.

    gunicorn would have a thread wait on each for its first request, until none is left to answer.
    """

    def handle(self, conn: Any) -> Any:
        if conn.initialized:
            return super().handle(conn)
        try:
            if not conn.wait_for_data(HELLO_SECONDS):
                return False
            conn.init()
        except OSError:  # a failed handshake too
            return False
        return True  # kept alive, so it gets a thread again once a request comes
