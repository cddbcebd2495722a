import re

import pytest
from playwright.async_api import expect

from tests.browser.driving import sign_in
from tests.support import fabric
from tests.support.api import ADMIN_TOKEN, ok

pytestmark = pytest.mark.browser


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_sign_in_and_allocate_across_two_racks(page, api, sim):
    await page.goto(f"{api.url}/allocate")
    await page.get_by_label("Token").fill(ADMIN_TOKEN)
    await page.keyboard.press("Enter")
    await page.get_by_label("Tenant").select_option("blue")
    await button(page, "r00-n02").click()
    await button(page, "r01-n18:1, free").click(modifiers=["Shift"])
    await expect(page.get_by_label("Hostlist")).to_have_value("r00-n[01-02] r01-n18:0-1")
    await expect(page.get_by_text("A PKey appears")).to_be_visible()
    await page.reload()
    await expect(page.locator("[aria-pressed=true]")).to_have_count(10)

    gate = await sim.fault("rack01", "gate_before")
    await button(page, "Allocate 10 GPUs to blue").dblclick()
    await gate.wait_held()
    await expect(page.locator(".step", has_text="rack00")).to_contain_text("Done")
    await expect(page.locator(".step", has_text="rack01")).to_contain_text("Running")
    await gate.release()
    await expect(page.get_by_text("Succeeded")).to_be_visible()
    await page.reload()
    assert len(await api.items("/operations")) == 1
    assert len((await fabric.fences(sim))["compute", "blue"]) == 10


async def test_choose_by_keyboard_and_see_a_rollback(page, api, sim):
    await sign_in(page, api)
    await page.goto(f"{api.url}/allocate?tenant=blue")
    await page.get_by_label("Hostlist").fill("r00-n[04-01]")
    await expect(page.get_by_text("runs backward")).to_be_visible()
    await page.get_by_label("Hostlist").fill("r[00-01]-n[01-03]:0")
    await expect(page.locator("[aria-pressed=true]")).to_have_count(6)
    await page.get_by_label("Hostlist").fill("r01-n[01-03]")
    await page.locator("#all-rack00").focus()
    for key in ("ArrowDown", "Space", "ArrowDown", "ArrowRight", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_label("Hostlist")).to_have_value("r00-n17:0 r00-n18 r01-n[01-03]")

    before, fault = await sim.state(), await sim.fault("rack01", "refuse")
    await button(page, "Allocate 17 GPUs to blue").click()
    await expect(page.get_by_text("everything was put back")).to_be_visible()
    await expect(page.locator(".step", has_text="Undo NVLink").first).to_contain_text("Done")
    assert await fault.fired() == 1 and await sim.state() == before


async def test_a_rack_fails_and_heals_without_a_reload(page, api, sim):
    await sign_in(page, api)
    untouched = await page.locator("#r-rack00").element_handle()
    await page.locator("#r-rack01 a").focus()
    await sim.down("rack01")
    await expect(page.get_by_text("rack01 is unavailable")).to_be_visible()
    await expect(page.locator("#r-rack01")).to_contain_text("Unavailable")
    await sim.up("rack01")
    await expect(page.get_by_text("Isolated")).to_be_visible()
    await expect(page.locator("#r-rack01")).to_contain_text("72 free")
    await expect(page.locator("#r-rack01 a")).to_be_focused()
    assert await untouched.evaluate("region => region.isConnected")

    await page.keyboard.press("/")
    await page.keyboard.type("r02-n05")
    await expect(page.locator("#hits a")).to_have_count(1)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text((await api.items("/gpus", node="r02-n05"))[0]["uid"])).to_be_visible()


async def test_a_tenant_cannot_see_another_and_leaves_with_its_token(page, api):
    ok(await api.patch("/tenants/blue", json={"description": "<b>bold</b>"}))
    await sign_in(page, api, await api.headers_for("tenant", "blue"))
    await expect(page.get_by_text("<b>bold</b>")).to_be_visible()
    ok(await api.allocate("gold", "r00-n01:0,1"))
    ok(await api.allocate("blue", "r00-n01:2,3"))
    await expect(page.get_by_text("r00-n01:2-3")).to_be_visible()
    for name in ("Operations", "Events", "Audit", "blue"):
        await page.get_by_role("navigation", name="Main").get_by_text(name).click()
        await expect(page).to_have_title(re.compile(name))
        assert "gold" not in await page.content()
    assert (await page.request.get(f"{api.url}/tenants/gold")).status == 404
    await expect(page.get_by_text("Live", exact=True)).to_be_visible()
    ok(await api.delete("/tokens/1"))
    await expect(page).to_have_title(re.compile("Sign in"))


async def test_first_run_and_a_lost_server(page, serve, sim):
    api = await serve()
    await sign_in(page, api)
    await page.get_by_label("Site file").set_input_files(sim.site_file)
    await button(page, "Preview").click()
    await page.get_by_label("Delete the factory default partition").check()
    await button(page, "Apply the site").click()
    await expect(page.get_by_text("Isolated")).to_be_visible()

    ok(await api.put("/site", json=sim.site | {"racks": sim.site["racks"][:2]}))
    await expect(page.locator("a.rack")).to_have_count(2)
    await page.goto(f"{api.url}/tenants")
    await page.get_by_label("Name").fill("two words")
    await button(page, "Create tenant").click()
    await expect(page.get_by_text("is not a name")).to_be_visible()
    await expect(page.get_by_label("Name")).to_have_value("two words")

    assert page.errors == []
    await api.stop()
    await expect(page.get_by_text("The server is not answering")).to_be_visible()
    await page.close()
    page.errors[:] = [
        error for error in page.errors if not re.search("ERR_CONNECTION|htmx:(afterRequest|sendError)", error)
    ]


async def test_first_run_from_an_address_to_a_rack_that_is_paused_and_resumed(page, serve, sim):
    api, rack = await serve(), sim.site["racks"][0]
    await sign_in(page, api)
    await page.get_by_role("link", name="Discover racks").click()
    await page.get_by_label("Rack controllers").fill(rack["controller"])
    await page.get_by_role("button", name="Discover").click()
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download the sheet").click()
    header, first, *_ = (await (await download.value).path()).read_text().splitlines()
    sheet = f"{header}\n{first.replace(',0,,', ',0,alpha,')}".encode()
    await page.get_by_label("Tray sheet").set_input_files({"name": "t.csv", "mimeType": "text/csv", "buffer": sheet})
    await page.get_by_role("button", name="Import").click()
    await expect(page.get_by_text("The sheet is in the draft")).to_be_visible()
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download the draft").click()
    assert "name: alpha" in (await (await download.value).path()).read_text()

    apply = page.get_by_role("button", name="Apply the site")
    await page.get_by_role("button", name="Preview the changes").click()
    await expect(apply).to_be_in_viewport()
    await page.get_by_label("The draft").press_sequentially("\n")
    await expect(apply).to_have_count(0)
    await page.get_by_role("button", name="Preview the changes").click()
    await apply.click()
    await expect(page.get_by_role("heading", name="Fleet")).to_be_visible()

    banner = page.get_by_text("Writes to the whole site are paused")
    ok(await api.post("/pause", json={"reason": "firmware"}))
    await expect(banner).to_be_visible()
    await page.goto(f"{api.url}/maintenance")
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Resume the site").click()
    await expect(banner).to_have_count(0)
