"""Groups, services, hosts, QoS and SHARP in the console."""

import html
import re

from tests.support.api import ok
from tests.support.offerings import cloud as cloud
from tests.support.offerings import members, nvlink, ports_of
from tests.support.reserving import day, reserve
from tests.ui.visitor import filled, hidden, words


async def test_an_operator_sells_groups_hosts_and_services(cloud, sim, visit):
    ok(await cloud.put("/site", json=cloud.site | {"require_wipe": True}))
    browser = await visit(cloud, "operator")

    async def change(kind, state="succeeded", **wish):
        preview = (await browser.submit("/changes/preview", kind=kind, tenant="blue", **wish)).text
        link = (await browser.submit("/changes", **hidden(preview))).headers["location"]
        await cloud.until_operation({"id": link.rpartition("/")[2]}, state)
        return words(preview), await browser.page(link)

    preview, _ = await change("allocate", count=12, group="train", hosts="login1")
    assert "Allocate 12 GPUs and 1 host to blue" in preview and "PKey 0x7000 (storage)" in preview
    fault = await sim.fault("rack02", "refuse")
    _, failed = await change("allocate", "rolled_back", gpus="r02-n02", group="serve")
    again = filled(await browser.page(html.unescape(re.search('href="([^"]+)">Preview it again', failed)[1])))
    assert (await fault.fired(), again["gpus"], again["group"]) == (1, "r02-n02", "serve")
    preview, _ = await change("allocate", gpus="r02-n02", group="serve")
    assert "r02-n02 will move to another NVLink partition" in preview and "None loses" not in preview
    assert await nvlink(sim, "rack02") == [["r02-n01", "r02-n03"], ["r02-n02"]]
    for reader in (browser, await visit(cloud, "tenant", "blue")):
        page = words(await reader.page("/tenants/blue"))
        assert all(each in page for each in ("Group train", "Group serve", "login1", "Service storage"))
    await change("release", count=4, group="serve")
    await change("allocate", gpus="r02-n03", group="-")
    assert list((await cloud.read("/tenants/blue"))["groups"]) == ["train"]

    # Saving one field leaves the others alone.
    form = filled(await browser.page("/tenants/blue/edit")) | {"rate_gbps": "2.5", "service_level": "0", "sharp": "off"}
    assert "Change the settings of PKey" in (await browser.agree("/tenants/blue", **form))[0]
    form = filled(await browser.page("/tenants/blue/edit")) | {"description": "Mine"}
    assert (await browser.submit("/tenants/blue", **form)).status_code == 303
    blue = await cloud.read("/tenants/blue")
    assert (blue["services"], blue["qos"], blue["sharp"]) == (
        ["storage"],
        {"rate_gbps": 2.5, "service_level": 0},
        False,
    )
    assert "no service called tape" in words(
        (await browser.submit("/tenants/blue", **form | {"services": "tape"})).text
    )
    assert "cut off from storage" in (await browser.agree("/tenants/blue", **form | {"services": ""}))[0]
    assert await members(sim) == cloud.servers

    (guid,) = ports_of(cloud.site, "login1")
    for text in ("login1", guid):
        assert (await browser.get("/search", params={"q": text})).headers["location"] == "/hosts#host-login1"
    assert "login1 will be cut off" in (await change("release", hosts="login1"))[0]
    assert "Waiting for a wipe" in await browser.page("/hosts")
    assert (await browser.submit("/wiped", **filled(await browser.page("/wiped")) | {"gpus": ""})).status_code == 303
    assert [each["state"] for each in await cloud.items("/hosts")] == ["free", "free"]


async def test_the_offer_to_leave_gpus_out_keeps_those_that_are_booked_for_the_tenant(api, visit):
    ok(await reserve(api, "blue", day(1), day(2), "r00-n01", "r00-n02"), 201)
    ok(await reserve(api, "gold", day(2), day(3), "r00-n02", "r00-n03"), 201)
    browser = await visit(api, "operator")
    wish = {"csrf": browser.csrf, "kind": "allocate", "tenant": "blue", "gpus": "r00-n[01-04]"}
    refusal = (await browser.post("/changes/preview", data=wish, headers={"HX-Request": "true"})).text
    assert "Leave out 8 GPUs" in words(refusal) and "r00-n[01,04]" in refusal
