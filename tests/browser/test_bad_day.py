"""What an operator on a bad day meets, beyond what every form shares."""

import re

import pytest
from playwright.async_api import expect

from tests.browser.driving import settled, sign_in, until_refreshed
from tests.support import fabric
from tests.support.api import ok

pytestmark = pytest.mark.browser


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def open_(page, api, path):
    await sign_in(page, api)
    await page.goto(api.url + path)
    await settled(page)


async def kill(api, sim, *devices):
    for device in devices:
        await sim.down(device)
        await api.until_state(device, "unavailable")


async def test_the_plan_follows_the_site_and_what_was_taken_can_be_unpicked(page, api):
    await open_(page, api, "/allocate?tenant=blue&gpus=r00-n[01-03]")
    hostlist = page.get_by_label("Hostlist")
    await expect(button(page, "Allocate 12 GPUs to blue")).to_be_visible()
    ok(await api.allocate("gold", "r00-n02", "r00-n03:0"))
    await expect(hostlist).to_have_accessible_description(re.compile("belongs to gold"))
    await expect(button(page, "Allocate 12 GPUs to blue")).to_have_count(0)
    await button(page, "r00-n03:0, gold").click(force=True)  # It is marked as one that cannot be chosen.
    await expect(hostlist).to_have_value("r00-n03:1-3 r00-n[01-02]")
    await button(page, "Leave out 4 GPUs").click()
    await expect(button(page, "Allocate 7 GPUs to blue")).to_be_visible()

    await page.goto(f"{api.url}/release?tenant=gold&gpus=r00-n02")
    await page.get_by_label("Tenant").select_option("blue")
    await expect(page).to_have_url(re.compile(r"\?tenant=blue$"))
    await expect(hostlist).to_have_value("")


async def test_an_edit_keeps_other_changes_and_outlasts_a_policy_that_fails(page, api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    await open_(page, api, "/tenants/blue/edit")
    await page.get_by_label("Description").fill("Mine")
    await page.get_by_label("PKey policy").select_option("always")
    ok(await api.patch("/tenants/blue", json={"description": "Theirs", "gpu_limit": 64}))
    await button(page, "Save").click()
    await expect(page.get_by_label("Description")).to_have_accessible_description(
        re.compile("changed this to “Theirs”")
    )
    await button(page, "Save mine over theirs").click()
    fault = await sim.fault("compute", "refuse")
    await button(page, "Save, and change the fabric").click()
    await expect(page.get_by_text("everything was put back")).to_be_visible()
    blue = await api.read("/tenants/blue")
    assert await fault.fired() and (blue["description"], blue["gpu_limit"], blue["pkey_policy"]) == ("Mine", 64, None)


async def test_a_stale_draft_takes_in_the_other_change(page, api, sim):
    await open_(page, api, "/site/draft")
    await button(page, "Discover").click()
    draft = page.get_by_label("The draft")
    await draft.fill((await draft.input_value()).replace("share_nodes: true", "share_nodes: false"))
    ok(await api.put("/site", json=sim.site | {"require_wipe": True, "racks": sim.site["racks"][:2]}))
    await button(page, "Preview the changes").click()
    await expect(draft).to_have_accessible_description(re.compile("someone else has changed require_wipe, rack rack02"))
    await button(page, "Bring the draft up to date").click()
    await expect(page.get_by_label("Changes")).to_have_text("set share_nodes to false")
    await button(page, "Apply the site").click()
    await expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    site = await api.read("/site")
    assert (site["share_nodes"], site["require_wipe"], len(site["racks"])) == (False, True, 2)


async def test_a_tenant_on_two_dead_racks_is_deleted_and_keeps_its_page(page, api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01", "r02-n01"))
    await kill(api, sim, "rack01", "rack02")
    await open_(page, api, "/tenants/blue/delete")
    await expect(button(page, "Delete blue")).to_be_disabled()
    await page.get_by_role("link", name="See the plan with rack01, rack02 abandoned").click()
    steps = page.get_by_label("Steps").get_by_role("listitem")
    await expect(steps.filter(has_text="Abandoned")).to_have_count(2)
    await expect(steps.filter(has_text="Delete NVLink")).to_have_text([re.compile("rack00")])
    await expect(page.get_by_text("The GPUs there are held")).to_be_visible()
    await page.get_by_label("Type blue").fill("blue")
    await button(page, "Delete blue").click()
    await expect(page.get_by_text("The tenant is deleted")).to_be_visible()
    assert await api.states("r01-n01") == ["held"] * 4

    ok(await api.post("/tenants", json={"name": "blue"}))
    await page.goto(f"{api.url}/operations")
    await page.get_by_role("link", name="blue", exact=True).last.click()
    await expect(page.get_by_text("This tenant was deleted")).to_be_visible()


async def test_downloads_get_what_the_page_shows(page, api):
    ok(await api.allocate("blue", "r00-n01", "r01-n01", "r01-n02"))
    await open_(page, api, "/tenants/blue")
    await page.get_by_role("link", name="imex").click()
    await page.get_by_label("The node that will read it").select_option("r01-n02")
    async with page.expect_download() as download:
        await button(page, "Download").click()
    assert (await (await download.value).path()).read_text() == "r01-n01\nr01-n02\n"

    await page.goto(f"{api.url}/usage")
    await page.get_by_label("First day").fill("2020-01-01")
    await page.get_by_label("Last day").fill("2020-01-31")
    async with page.expect_download() as download:
        await button(page, "Download as CSV").click()
    assert "blue" not in (await (await download.value).path()).read_text()
    assert "until=2020-01-31" in (await download.value).url


async def test_a_used_link_lets_in_whoever_is_signed_in_and_an_ended_session_keeps_the_form(page, api):
    link = api.url + ok(await api.post("/sign-in-links"))["path"]
    for _ in range(2):
        await page.goto(link)
        await expect(page.get_by_role("heading", name="Fleet")).to_be_visible()

    await page.goto(f"{api.url}/cordon")
    await page.get_by_label("Reason").fill("A long story")
    await page.context.clear_cookies()
    await page.get_by_label("Trays or GPUs").fill("r00-n01")
    await page.get_by_label("Token").fill(api.headers["authorization"].split()[1])
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Reason")).to_have_value("A long story")
    page.errors[:] = [error for error in page.errors if "EventSource" not in error]


async def test_previews_name_who_and_what_is_affected(page, api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    ok(await api.allocate("gold", "r02-n01"))
    await open_(page, api, "/cordon?gpus=r00-n05")
    told = page.locator(".follow")
    await expect(told).to_have_text("No tenant is affected.")
    await page.get_by_label("Trays or GPUs").fill("r00-n01:1")
    await expect(told).to_contain_text("1 tenantblue.")
    await page.get_by_label("Racks").fill("RACK02")
    await expect(told).to_contain_text("blue, gold.")

    await page.goto(f"{api.url}/pause")
    await expect(told).to_contain_text("blue, gold.")
    await page.get_by_label("What to pause").select_option("compute")
    await expect(told).to_contain_text("1 tenantblue.")

    await page.goto(f"{api.url}/tenants/gold/replace?node=r02-n01")
    for spare, warnings in (("r00-n09", 1), ("r02-n09", 0)):
        await page.get_by_label("Spare").fill(spare)
        await button(page, "Show the plan").click()
        await expect(button(page, "Replace r02-n01")).to_be_visible()
        await expect(page.get_by_text("is in another NVLink domain")).to_have_count(warnings)

    await kill(api, sim, "compute")
    await page.goto(f"{api.url}/adoption")
    await expect(page.get_by_text("It is not known what there is to adopt")).to_be_visible()


async def test_a_device_comes_under_management_and_only_racks_with_a_default_partition_are_named(page, serve, sim):
    await sim.delete_partition("rack00", 32766)
    viewed = {kind: [each | {"mode": "observe"} for each in sim.site[kind]] for kind in ("racks", "subnets")}
    api = await (await serve()).set_up(sim.site | viewed)
    await open_(page, api, "/racks/rack00")
    await page.get_by_role("link", name="Put it under management").click()
    await button(page, "Preview").click()
    await expect(page.get_by_text("Ethernet is not fenced")).to_be_visible()
    await expect(page.get_by_text("default partition")).to_have_count(0)
    await page.get_by_label("rack01").check()
    await button(page, "Preview").click()
    await expect(page.get_by_text("Coming under management: rack01.")).to_be_visible()
    await page.get_by_label("Delete the factory default partition of rack01", exact=True).check()
    await button(page, "Apply the site").click()
    await expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    assert [rack["mode"] for rack in await api.items("/racks")] == ["manage", "manage", "observe"]
    await api.ready()
    assert not any("Ethernet" in warning for warning in ok(await api.allocate("blue", "r00-n01"))["warnings"])
    assert ("rack00", "blue") in await fabric.fences(sim)


async def test_the_last_admin_token_is_revoked_only_after_a_warning(page, api):
    await api.headers_for("admin", name="first")
    await api.headers_for("admin", name="last")
    await open_(page, api, "/tokens")
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Revoke first").click()
    await expect(button(page, "Revoke first")).to_have_count(0)
    await button(page, "Revoke last").click()
    await expect(page.get_by_text("This is the last admin token")).to_be_visible()
    await until_refreshed(page)
    assert len(await api.items("/tokens")) == 1
    await button(page, "Revoke it anyway").click()
    await expect(page.get_by_text("No tokens")).to_be_visible()
    await page.goto(f"{api.url}/events?type=token.revoked")
    await expect(page.locator("td[data-title=By]")).to_have_text(["admin", "admin"])


async def test_a_phone_hides_no_column_and_paper_breaks_no_guid(page, api):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    await page.set_viewport_size({"width": 390, "height": 844})
    await sign_in(page, api)
    hidden = "(cells) => cells.filter((cell) => cell.textContent.trim() && !cell.checkVisibility()).length"
    for path in ("/operations", "/events", "/tenants", "/usage"):
        await page.goto(api.url + path)
        assert await page.locator("td").count() and await page.locator("td").evaluate_all(hidden) == 0, path

    await page.goto(f"{api.url}/tenants/blue/report")
    await page.emulate_media(media="print")
    broken = """(cells) => cells.flatMap((cell) => {
        const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), words = [];
        while (walker.nextNode()) for (const {0: word, index} of walker.currentNode.data.matchAll(/\\S+/g)) {
            const range = new Range();
            range.setStart(walker.currentNode, index), range.setEnd(walker.currentNode, index + word.length);
            if (range.getClientRects().length > 1) words.push(word);
        }
        return words;
    })"""
    assert await page.locator("td, th").evaluate_all(broken) == []


async def test_no_tenant_is_drawn_with_the_slanting_lines_of_a_held_gpu(page, serve):
    await page.goto(f"{(await serve(reconcile=False)).url}/sign-in")
    drawn = """(looks) => looks.map((look) => {
        const swatch = Object.assign(document.createElement("i"), {className: `swatch ${look}`});
        return getComputedStyle(document.body.appendChild(swatch)).backgroundImage;
    })"""
    held, *tenants = await page.evaluate(drawn, ["held", *(f"t{number}" for number in range(56))])
    slanting = re.compile(r"\b(45|135)deg")
    assert slanting.search(held) and not any(map(slanting.search, tenants)) and len(set(tenants)) == 7
