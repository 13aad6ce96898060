import pytest

from tests.released.releases import RELEASES


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param
