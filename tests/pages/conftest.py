import pytest

from quotas.ledger.state import rehearsal


@pytest.fixture
def rolled_back(db):
    return rehearsal


@pytest.fixture(autouse=True)
def _quick_clients(settings):
    settings.WHITENOISE_AUTOREFRESH = True  # or each new client lists every static file
