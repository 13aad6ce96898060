from tests.billing.conftest import office

__all__ = ["office"]
