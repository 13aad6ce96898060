"""The list of idle pods says of a warning what the mail server and the webhook saw."""

from datetime import timedelta

import pytest

from quotas.idle import services as idle
from quotas.notifications import delivery
from quotas.notifications.models import Destination, Notification
from tests.api.calls import Api
from tests.pages.tabs import Tab

DAY = 86400


@pytest.fixture
def scan(cast, mailbox, work):
    """Two readings of a quiet pod, and the warning that is then due."""
    work()
    mailbox.take()
    clock = cast.world.clock
    cast.world.apply(settings={"idleMinutes": 1, "warnAboutIdle": True})

    def scan(after=0):
        for seconds in (after, 60):
            clock.advance(seconds)
            idle.record({("vision-ns", "secret-job-0"): {"0": 0}}, clock.now, idle.time_since_reading(clock.now))
        idle.warn_teams(clock.now)

    return scan


def shown(cast):
    (row,) = Api(cast.api("member")).get("idle-pods/?show=all")["results"]
    text = Tab(cast.browser("member"), "/idle/?show=all").text
    assert bool(row["warned_at"]) == ("warning sent" in text) == (row["warning"] == "sent")
    return row["warning"], "no way to send" in text


def test_a_warning_counts_once_it_is_sent_and_is_repeated_until_then(cast, scan, mailbox, work, settings):
    host, settings.EMAIL_HOST = settings.EMAIL_HOST, ""
    scan()
    assert shown(cast) == ("sending", True)
    work()
    assert shown(cast) == ("unsent", True)

    settings.EMAIL_HOST, mailbox.answers = host, {"member@example.org": "451 later"}
    scan(after=DAY)
    work()
    assert shown(cast) == ("retrying", False)
    mailbox.answers = {"member@example.org": "550 unknown"}
    work(after=60)
    assert (shown(cast), mailbox.take()) == (("failed", False), {})

    mailbox.answers = {}
    scan(after=DAY)
    work()
    assert "Owner: secret-person, Job secret-job" in mailbox.take()["member"].get_content()
    Notification.objects.update(created_at=cast.world.clock.now)
    delivery.prune(cast.world.clock.now + timedelta(days=31))
    scan(after=DAY)
    work()
    assert (shown(cast), mailbox.take()) == (("sent", False), {})


def test_a_webhook_alone_is_a_way_to_warn(cast, scan, hook, work, settings):
    settings.EMAIL_HOST, hook.status = "", 500
    Destination.objects.create(name="chat", address=f"json://{hook.host}/", created_at=cast.world.clock.now)
    scan()
    work()
    assert shown(cast) == ("retrying", False)
    hook.status = 200
    work(after=60)
    assert shown(cast) == ("sent", False)
    assert hook.calls[-1][1]["title"] == "Idle GPUs in 1 pod of vision"
