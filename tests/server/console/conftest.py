import pytest

from tests.support import needs
from tests.support.browser import browser_page
from tests.support.gateway import WAIT_S


@pytest.fixture
async def gateway(gateway):
    """With a `writer` to hand off to, who is offline unless a test connects it."""
    await gateway.token("writer")
    return gateway


@pytest.fixture
async def page():
    """A page on which a breach of the Content-Security-Policy fails the test."""
    needs.module("playwright.async_api").expect.set_options(timeout=WAIT_S * 1000)
    async with browser_page(reduced_motion="reduce") as page:
        messages = []
        page.on("console", lambda message: messages.append(message.text))
        yield page
        assert [text for text in messages if "Content Security Policy" in text] == []


@pytest.fixture
def visit(page):
    """Sign in to a gateway's console, and go to a view."""

    async def visit(gateway, view="overview"):
        if not page.url.startswith(gateway.url):
            await page.goto(f"{gateway.url}/console#token={gateway.operator_token}")
            await page.get_by_role("heading", name="Overview").wait_for()
        await page.goto(f"{gateway.url}/console#/{view}")

    return visit
