"""A new partition follows the site document. One that exists stays as it is, also when it has to be made again."""

import copy

import httpx
import pytest

from tests.support import fabric
from tests.support.api import eventually, ok, problem

NVIDIAS = {"mtu_limit": 4, "rate_limit": 200, "service_level": 0}
UFMS = {"mtu_limit": 2, "rate_limit": 2.5, "service_level": 0}


def site_with(sim, *, qos=None, members_by=None):
    site = copy.deepcopy(sim.site)
    site["subnets"][0]["qos"], site["racks"][0]["members_by"] = qos, members_by
    return site


async def qos_of(sim):
    pkeys = (await sim.state())["subnets"]["compute"]["pkeys"].values()
    return {fabric.owner(each["name"]): each["qos"] for each in pkeys}


async def set_by_hand(sim, pkey, qos):
    async with httpx.AsyncClient(headers={"Authorization": f"Basic {sim.token}"}, trust_env=False) as ufm:
        ok(
            await ufm.put(
                f"{sim.site['subnets'][0]['url']}/ufmRestV3/resources/pkeys/qos_conf", json={"pkey": pkey} | qos
            )
        )


async def test_only_new_pkeys_follow_the_document_and_doctor_points_out_the_rest(api, sim):
    async def doctor():
        checks = ok(await api.post("/doctor", json=await api.read("/site") | {"racks": []}))["checks"]
        [check] = [each for each in checks if each["check"] == "qos"]
        return check

    ok(await api.set("blue", "r00-n01", "r01-n01"))
    assert await qos_of(sim) == {"blue": NVIDIAS}
    assert (await doctor())["status"] == "ok"

    ok(await api.put("/site", json=site_with(sim, qos={"rate_gbps": 100, "service_level": 2})))
    ok(await api.allocate("blue", "r02-n01"))
    ok(await api.set("gold", "r00-n02", "r01-n02"))
    newer = NVIDIAS | {"rate_limit": 100, "service_level": 2}
    assert await qos_of(sim) == {"blue": NVIDIAS, "gold": newer}
    check = await doctor()
    assert check["status"] == "warning"
    assert "blue" in check["detail"] and "200 Gb/s" in check["detail"] and "gold" not in check["detail"]

    await sim.delete_pkey("compute", (await api.read("/tenants/blue"))["pkey"])
    await fabric.until_true_to_database(api, sim)
    assert (await qos_of(sim))["blue"] == NVIDIAS

    ok(await api.set("blue", "r00-n01"))
    ok(await api.allocate("blue", "r01-n01"))
    assert (await qos_of(sim))["blue"] == newer


async def test_a_qos_that_ufm_ignored_is_set_again_or_the_operation_is_undone(api, sim):
    await sim.configure("compute", qos_on_add="ignore")
    fault = await sim.fault("compute", "refuse", call="qos")
    operation = problem(await api.set("blue", "r00-n01", "r01-n01"), 502, "device_failed")["operation"]
    assert (await fault.fired(), operation["state"], await qos_of(sim)) == (1, "rolled_back", {})

    fault = await sim.fault("compute", "fail", call="qos")
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    assert (await fault.fired(), await qos_of(sim)) == (1, {"blue": NVIDIAS})


@pytest.mark.parametrize("qos_on_add", ["honour", "ignore"])
async def test_a_pkey_is_made_again_as_it_was_found(api, sim, qos_on_add):
    await sim.configure("compute", qos_on_add=qos_on_add)
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    pkey, tuned = (await api.read("/tenants/blue"))["pkey"], UFMS | {"rate_limit": 56}
    await set_by_hand(sim, pkey, tuned)
    before = await sim.state()

    fault = await sim.fault("compute", "apply_then_fail", call="delete")
    operation = problem(await api.release("blue", "r01-n01"), 502, "device_failed")["operation"]
    assert (await fault.fired(), operation["state"], await sim.state()) == (1, "rolled_back", before)

    await sim.delete_pkey("compute", pkey)  # A repair knows only what is stored, as a rollback after a crash does.
    await fabric.until_state_is(sim, before)


async def test_a_rack_that_takes_only_uids_and_ids(api, sim):
    async def kinds():
        return {fabric.owner(each["name"]): each["type"] for each in await sim.partitions("rack00")}

    ok(await api.set("gold", "r00-n18"))
    ok(await api.put("/site", json=site_with(sim, members_by="uid")))
    fault = await sim.fault("rack00", "apply_then_fail", call="delete")
    problem(await api.release("gold", "r00-n18"), 502, "device_failed")
    assert (await fault.fired(), await kinds()) == (1, {"gold": "location"})

    await sim.configure("rack00", locations="refuse", id_and_name="refuse")
    ok(await api.set("blue", "r00-n01", "r00-n02"))
    ok(await api.set("blue", "r00-n02", "r00-n03"))
    assert await kinds() == {"gold": "location", "blue": "uid"}
    await fabric.assert_true_to_database(api, sim)
    ok(await api.release("blue", "r00-n02", "r00-n03"))
    assert await kinds() == {"gold": "location"}


async def test_the_document_refuses_what_no_device_takes_and_shows_only_what_was_set(api, sim):
    for fields, words in [
        ({"qos": {"mtu_kib": 4096}}, "4096 is not one of 2, 4"),
        ({"qos": {"rate_gbps": 400}}, "200, 300"),
        ({"qos": {"service_level": 16}}, "15"),
        ({"qos": {"mtu": 4}}, "mtu"),
        ({"members_by": "uuid"}, "'location' or 'uid'"),
    ]:
        assert words in problem(await api.put("/site", json=site_with(sim, **fields)), 400, "invalid_request")["detail"]
    draft = await api.post("/site/discover", json=sim.site)  # Older clients refuse fields that they do not know.
    assert ok(draft) and '"qos"' not in draft.text and '"members_by"' not in draft.text


async def test_a_write_that_is_undone_between_two_polls_is_repaired(serve, sim):
    await sim.configure("rack00", subscribe="not_supported")
    api = await (await serve(heartbeat_s=2, resync_s=600)).set_up(sim.site)
    await api.until_event("device.polled")
    for tray in ("r00-n01", "r00-n02"):
        ok(await api.set("blue", tray))
        await sim.delete_partition("rack00", (await sim.partitions("rack00"))[0]["id"])
        await fabric.until_true_to_database(api, sim)
        ok(await api.set("blue"))


async def test_a_polled_rack_serves_tenants_is_repaired_and_says_so(serve, sim):
    await sim.configure("rack00", subscribe="not_supported")
    api = await (await serve(heartbeat_s=1)).set_up(sim.site)
    assert "Subscribe was refused" in (await api.until_event("device.polled"))["detail"]
    rack = await api.read("/racks/rack00")
    assert (rack["state"], rack["polled"]) == ("ready", True) and "It is polled" in rack["warnings"][0]

    ok(await api.set("blue", "r00-n01"))
    await sim.delete_partition("rack00", (await sim.partitions("rack00"))[0]["id"])
    await fabric.until_true_to_database(api, sim)

    async def listened_to():
        rack = await api.read("/racks/rack00")
        return (rack["polled"], rack["warnings"]) == (False, [])

    await sim.configure("rack00", subscribe="accept")
    await eventually(listened_to)
