"""Chromium, for tests and benchmarks that read a page as a person would.

with chromium() as browser, visit(browser, path.as_uri()) as page:
    page.get_by_role("link", name="Trials").click()
"""

import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LAPTOP = {"width": 1366, "height": 850}
PHONE = {"width": 390, "height": 800}


@contextmanager
def chromium():
    """Yields the Chromium that is on PATH, headless. Playwright's own browsers are never downloaded."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "these tests need `chromium` on PATH"
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=program, args=FLAGS)) as browser:
        yield browser


@contextmanager
def visit(browser, url, **options):
    """Yields a new page at `url`. `options` are those of a Playwright context, such as `viewport`.

    Requests that would leave this machine are refused, and listed in `page.outside`. `page.faults` has uncaught
    errors, the errors on the console, and the text of any dialog that a script opened.
    """

    def leaves(address):
        return urlsplit(address).scheme not in ("file", "data", "blob") and urlsplit(address).hostname != "127.0.0.1"

    def refuse(route):
        page.outside.append(route.request.url)
        route.abort()

    def dismiss(dialog):
        page.faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with closing(browser.new_context(**{"viewport": LAPTOP} | options)) as context:
        context.set_default_timeout(60_000)
        context.route(leaves, refuse)
        page = context.new_page()
        page.outside, page.faults = [], []
        page.on("pageerror", lambda error: page.faults.append(error.stack or error.message))
        page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
        page.on("dialog", dismiss)
        page.goto(url)
        yield page
