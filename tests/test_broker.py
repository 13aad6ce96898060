from django.conf import settings

from portal import celery_app
from portal.broker import Transport


def test_the_embedded_broker_reads_only_messages_that_are_whole():
    with celery_app.connection_for_write() as connection, connection.SimpleQueue("whole") as queue:
        assert isinstance(connection.transport, Transport)
        (settings.BROKER_DIR / "0_half-written").touch()
        queue.put({"number": 1})
        assert queue.get(timeout=30).payload == {"number": 1}
