import pytest

from quotas.access.models import User
from tests.api.calls import Api
from tests.api.served import serve


@pytest.fixture
def api(cast):
    User.objects.update(password="!")  # unusable, as for any real account without one
    return lambda login, **options: Api(cast.api(login, **options))


@pytest.fixture
def admin(api):
    return api("admin")


@pytest.fixture(scope="package")
def portal(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("served")) as portal:
        yield portal
