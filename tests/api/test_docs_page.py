from playwright.sync_api import expect

from tests.api.calls import ROOT
from tests.chromium import chromium


def test_a_call_can_be_tried_under_the_sites_content_security_policy(portal):
    errors, addresses = [], []
    with chromium() as browser:
        page = browser.new_page()
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: addresses.append(request.url))
        policy = page.goto(portal.url + ROOT + "docs/").headers["content-security-policy"]

        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill(portal.token)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close", exact=True).click()
        page.get_by_text("Who the token is").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"login": "ada"', timeout=60_000)
        page.get_by_text("Apply a policy document").click()
        expect(page.locator("#operations-policy-apply_policy")).to_contain_text("apiVersion", timeout=60_000)

    assert errors == []
    assert "default-src 'self'" in policy
    assert "unsafe" not in policy
    assert all(address.startswith((portal.url, "data:", "blob:")) for address in addresses)
