import pytest


@pytest.fixture
def scheduler_api(settings):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = "scheduler_api.urls", []
