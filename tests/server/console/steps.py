"""What the browser tests share."""

from tests.support import needs

expect = needs.module("playwright.async_api").expect


async def read_all(task):
    return "".join([text async for text in task.text()])


async def decide(page, action):
    await page.get_by_role("main").get_by_role("button", name=action).first.click()
    await page.get_by_role("dialog").get_by_role("button", name=action).click()


async def fits_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 740})
    width = await page.evaluate("document.documentElement.scrollWidth")
    await page.set_viewport_size({"width": 1280, "height": 720})
    return width <= 360
