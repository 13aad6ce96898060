import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from tests import programs

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    path = programs.chromium()
    with ExitStack() as stack:
        with patch.dict(os.environ, programs.playwright_variables()):
            playwright = stack.enter_context(sync_playwright())
        yield stack.enter_context(playwright.chromium.launch(executable_path=path, args=QUIET))


def watched_page(browser, url, faults, **options):
    """Console errors, exceptions and requests to any other address go into `faults`."""
    page = browser.new_context(base_url=url, **options).new_page()
    page.on("console", lambda message: message.type == "error" and faults.append((page.url, message.text)))
    page.on("pageerror", lambda error: faults.append((page.url, str(error))))
    page.on("request", lambda call: call.url.startswith((url, "data:")) or faults.append((page.url, call.url)))
    return page
