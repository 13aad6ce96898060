import resource
from contextlib import suppress

from django.conf import settings
from kombu.exceptions import OperationalError

from portal.celery import app as celery_app


def test_the_embedded_broker_reads_only_messages_that_are_whole():
    with celery_app.connection_for_write() as connection, connection.SimpleQueue("whole") as queue:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # the write stops part way
        try:
            with suppress(OSError, OperationalError):
                queue.put({"number": 0})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert 100 in [file.stat().st_size for file in settings.BROKER_DIR.iterdir()]
        queue.put({"number": 1})
        assert queue.get(timeout=30).payload == {"number": 1}
