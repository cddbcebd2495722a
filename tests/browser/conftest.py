import pytest
from playwright.async_api import expect

from tests.browser.driving import chromium

expect.set_options(timeout=20_000)


@pytest.fixture
async def page(serve):
    """Fails its test on a console error, or on a request that leaves the page's origin."""
    async with chromium() as browser:
        page, origins = await browser.new_page(viewport={"width": 1440, "height": 940}), set()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
        assert page.errors == [] and len(origins) == 1, origins
