import pytest

from quotas.services.state import rehearsal


@pytest.fixture
def rolled_back(db):
    return rehearsal
