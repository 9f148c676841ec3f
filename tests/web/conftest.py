import os
import shutil

import pytest

from tests.reports.mixed_index import build_mixed_index
from tests.web.servers import ServerProcess

_OFFLINE_BROWSER_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_ALLOWED_URL_PREFIXES = "http://127.0.0.1:", "file:", "data:"


@pytest.fixture(scope="session")
def mixed_index(tmp_path_factory):
    return build_mixed_index(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="session")
def server(mixed_index):
    with ServerProcess(mixed_index.stored_snapshot.root) as server:
        yield server


# Playwright keeps an event loop running until it stops, so the scope is not the whole session.
@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("requires `chromium` on the PATH: apt-get install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=_OFFLINE_BROWSER_FLAGS)


@pytest.fixture
def page(browser):
    """A browser tab. A script error, dialog, CSP violation or external request fails the test."""
    page, errors = browser.new_page(), []

    def record_dialog(dialog):
        errors.append(dialog)
        dialog.dismiss()

    def record_policy_violation(message):
        if "Security Policy" in message.text:
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith(_ALLOWED_URL_PREFIXES):
            errors.append(request.url)

    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("dialog", record_dialog)
    page.on("console", record_policy_violation)
    page.on("request", record_external_request)
    yield page
    page.close()
    assert not errors
