"""The system's Chromium, driven by Playwright from the test's own event loop."""

import atexit
import shutil
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from aiohttp import web

from handoff_gateway.server.process.run import listening
from tests.support import needs
from tests.support.gateway import WAIT_S

# No name but loopback's resolves, so neither a page nor the browser itself can call out.
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
_FLAGS = [
    _LOOPBACK_ONLY,
    *("--headless", "--no-sandbox", "--no-proxy-server", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-extensions"),
    *("--disable-dev-shm-usage", "--password-store=basic", "--remote-debugging-port=0"),
]


@cache
def _shared_chromium():
    """The address of one browser for the whole run, since each takes seconds to start."""
    program = needs.program("chromium", "chromium-browser", "google-chrome")
    profile = Path(tempfile.mkdtemp(prefix="chromium-"))
    atexit.register(shutil.rmtree, profile, ignore_errors=True)
    command = [program, *_FLAGS, f"--user-data-dir={profile}", "about:blank"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(process.wait)
    atexit.register(process.terminate)
    announced, deadline = profile / "DevToolsActivePort", time.monotonic() + 3 * WAIT_S
    while not (announced.exists() and len(lines := announced.read_text().split()) == 2):
        assert process.poll() is None and time.monotonic() < deadline, "Chromium did not start"
        time.sleep(0.05)
    return "ws://127.0.0.1:{}{}".format(*lines)


@asynccontextmanager
async def browser_page(**context_options):
    """A page in a context of its own. An exception that it leaves uncaught fails the test."""
    playwright = needs.module("playwright.async_api")
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.connect_over_cdp(_shared_chromium())
        try:
            context = await browser.new_context(**context_options)
            context.set_default_timeout(WAIT_S * 1000)
            uncaught = []
            context.on("weberror", lambda failure: uncaught.append(str(failure.error)))
            yield await context.new_page()
            assert uncaught == []
        finally:
            await browser.close()  # Its contexts, and not the process.


def static_site(folder):
    """Serve a folder on loopback. An async context manager that gives the site's origin."""
    app = web.Application()
    app.router.add_static("/", folder)
    return listening(app, "127.0.0.1", 0)
