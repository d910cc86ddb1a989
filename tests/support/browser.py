"""Real Chromium, in which each visitor has their own cookies and a virtual passkey."""

import shutil

import pytest

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000


class Visitor:
    def __init__(self, browser, **options):
        self.context = browser.new_context(**{"viewport": {"width": 390, "height": 844}} | options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self._devtools = self.context.new_cdp_session(self.page)
        self._devtools.send("WebAuthn.enable")
        device = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
        device |= {"hasUserVerification": True, "isUserVerified": True}
        self._device = self._devtools.send("WebAuthn.addVirtualAuthenticator", {"options": device})

    def authenticator(self, method, **values):
        return self._devtools.send(f"WebAuthn.{method}", self._device | values)

    def open(self, url):
        return self.page.goto(url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        """A button that leads to a page."""
        with self.page.expect_navigation():
            self.button(name).click()

    def press_in_vain(self, name):
        """Returns what the page says instead."""
        self.button(name).click()
        return self.page.locator("[role=alert]:not(:empty)").inner_text()

    @property
    def text(self):
        return self.page.locator("body").inner_text()


@pytest.fixture(scope="module")
def browser():
    """For one module: while it runs, Playwright holds this thread's event loop."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield chromium
        chromium.close()
