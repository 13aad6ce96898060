from quotas.accounts import tokens
from tests.pages.tabs import Tab


def test_the_page_names_the_tokens_that_are_revoked_too(cast):
    first, secret = tokens.create(cast.viewer("member"), "laptop")
    _, second = tokens.create(tokens.authenticate(secret)[1], "nightly")
    tab = Tab(cast.browser("member"), f"/tokens/{first.id}/revoke/")
    assert "revoked too: nightly" in tab.text
    tab.press("Revoke token")
    assert tokens.authenticate(second) is None
