import pytest

from tests.world import team


@pytest.fixture(autouse=True)
def scheduler_api(settings):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = "scheduler_api.urls", []


@pytest.fixture
def cluster(world):
    """Team vision may use two GPUs on a100-1, and none on t4-1."""
    world.start(team("vision", a100=2))
    return world
