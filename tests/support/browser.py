"""The system's Chromium, driven by Playwright from the test's own event loop."""

from contextlib import asynccontextmanager

from aiohttp import web

from handoff_gateway.server.process.run import listening
from tests.support import needs
from tests.support.gateway import WAIT_S

# No name but loopback's resolves, so neither a page nor the browser itself can call out.
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@asynccontextmanager
async def browser_page(**context_options):
    """A Playwright page. An exception that its scripts leave uncaught fails the test."""
    playwright = needs.module("playwright.async_api")
    chromium = needs.program("chromium", "chromium-browser", "google-chrome")
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.launch(
            executable_path=chromium, args=[_LOOPBACK_ONLY, "--no-proxy-server"]
        )
        try:
            context = await browser.new_context(**context_options)
            context.set_default_timeout(WAIT_S * 1000)
            uncaught = []
            context.on("weberror", lambda failure: uncaught.append(str(failure.error)))
            yield await context.new_page()
            assert uncaught == []
        finally:
            await browser.close()


def static_site(folder):
    """Serve a folder on loopback. An async context manager that gives the site's origin."""
    app = web.Application()
    app.router.add_static("/", folder)
    return listening(app, "127.0.0.1", 0)
