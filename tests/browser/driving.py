"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.api import ok


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            yield browser
        finally:
            await browser.close()


async def sign_in(page, api, headers=None):
    await page.goto(api.url + ok(await api.post("/sign-in-links", headers=headers))["path"])


async def settled(page):
    if await page.locator("[data-digest]").count():
        await page.get_by_text("Live", exact=True).wait_for()
    if await page.locator("#preview").count():
        await page.locator("#preview > *").first.wait_for()
    await page.evaluate("document.fonts.ready")


async def until_refreshed(page):
    """Wait for a whole refresh that begins after now, if the page is one that refreshes."""
    if await page.locator("[data-digest]").count():
        async with page.expect_request(lambda request: "x-regions" in request.headers, timeout=60_000) as asked:
            await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        await (await (await asked.value).response()).finished()
    await page.evaluate("new Promise(requestAnimationFrame)")
