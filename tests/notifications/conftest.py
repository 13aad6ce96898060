import pytest

from quotas.notifications import tasks
from quotas.sandbox.processes import HOST
from tests.notifications import servers


def failures(api):
    """As the overview lists them."""
    return [notice["text"] for notice in api.get("overview/")["notices"] if notice["kind"] == "delivery"]


@pytest.fixture(autouse=True)
def _quick_and_direct(settings, monkeypatch):
    settings.WHITENOISE_AUTOREFRESH = True  # or each new client lists every static file
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture
def mailbox(cast, settings):
    """Everyone in the cast has an address."""
    for user in cast.users.values():
        user.email, user.password = f"{user.username}@example.org", "!"
        user.save()
    with servers.mail_server() as mailbox:
        settings.EMAIL_HOST, settings.EMAIL_PORT = HOST, mailbox.port
        settings.DEFAULT_FROM_EMAIL, settings.PUBLIC_URL = "GPUs <gpus@example.org>", "http://gpus.example"
        yield mailbox


@pytest.fixture
def hook():
    with servers.webhook() as hook:
        yield hook


@pytest.fixture
def work(settings, clock):
    """The worker's pass, in this thread, which alone sees the test's transaction."""
    settings.CELERY_TASK_ALWAYS_EAGER = settings.CELERY_TASK_EAGER_PROPAGATES = True

    def work(after=0):
        clock.advance(after)
        tasks.notify()

    return work
