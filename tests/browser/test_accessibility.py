from pathlib import Path

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.browser import scene
from tests.browser.driving import settled, sign_in

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]
AXE = next((Path(__file__).parent / "vendor").glob("axe-*.js"))
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter((rule) => ["serious", "critical"].includes(rule.impact))
    .map((rule) => `${rule.id}: ${rule.nodes[0].html} ${rule.nodes[0].failureSummary}`)"""

CUT_OFF = """() => [...document.querySelectorAll("nav, .scroll")]
    .filter((part) => part.checkVisibility() && part.scrollWidth > part.clientWidth + 1)
    .map((part) => `${part.ariaLabel} is cut off at ${innerWidth}`)"""


@pytest.fixture
async def sim():
    async with Simulator(racks=scene.RACKS) as simulator:
        yield simulator


async def faults_of(page, url, name=None):
    await page.goto(url)
    await settled(page)
    await scene.advance(page, name)
    await page.evaluate(AXE.read_text())
    faults = []
    for width, scheme in ((1440, "light"), (390, "dark")):
        await page.set_viewport_size({"width": width, "height": 940})
        await page.emulate_media(color_scheme=scheme)
        faults += await page.evaluate(SERIOUS)
        if await page.evaluate("document.documentElement.scrollWidth") > width:
            faults.append(f"wider than {width}")
        faults += await page.evaluate(CUT_OFF)
    return [f"{url} {fault}" for fault in faults]


async def test_no_page_has_a_serious_fault_or_scrolls_sideways(page, serve, sim):
    api = await serve()
    faults = await faults_of(page, f"{api.url}/sign-in")
    await sign_in(page, api)
    faults += await faults_of(page, api.url)
    paths = scene.pages(await scene.populate(api, sim))
    await scene.breach(api, sim)
    for name, path in paths.items():
        faults += await faults_of(page, api.url + path, name)
    await scene.restore(api, sim)
    for name, path in scene.AFTER_A_RESTORE.items():
        faults += await faults_of(page, api.url + path, name)
    assert page.errors == []
    faults += await faults_of(page, f"{api.url}/no/such/page")
    assert "404" in page.errors.pop()
    assert not faults, "\n".join(faults)
