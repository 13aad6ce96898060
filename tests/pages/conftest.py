import pytest

from quotas.ledger.state import rehearsal


@pytest.fixture
def rolled_back(db):
    return rehearsal
