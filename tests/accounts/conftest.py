from datetime import timedelta

import pytest
from django.utils import timezone

from quotas.access.models import User
from tests.accounts.helpers import PASSWORD


@pytest.fixture(autouse=True)
def _quick_clients(settings):
    settings.WHITENOISE_AUTOREFRESH = True  # or each new client lists every static file


@pytest.fixture
def ada(db):
    return User.objects.create_user("ada", password=PASSWORD)


@pytest.fixture
def later(monkeypatch):
    """Stops this process's clock, and moves it on when called."""
    now = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: now[0])

    def advance(**span):
        now[0] += timedelta(**span)

    return advance
