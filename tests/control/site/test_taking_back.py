"""New ports for a tray that no tenant has."""

import pytest

from tests.support.api import ok, problem, until_passes


@pytest.mark.parametrize("shared", [False, True], ids=["a free tray", "the free part of one"])
async def test_a_tray_is_not_taken_back_with_ports_that_are_unlisted_or_in_a_pkey(api, sim, shared):
    ok(await api.allocate("blue", "r00-n02", "r01-n01"))
    if shared:
        ok(await api.allocate("gold", "r00-n01:0"))
    old, new = await api.read("/nodes/r00-n01"), await sim.swap_tray("r00-n01")
    mistyped = new | {"hcas": [*new["hcas"][:3], ["0x1234"]]}
    assert "1234" in problem(await api.put("/nodes/r00-n01", json=mistyped), 409, "no_ports")["detail"]
    await sim.create_pkey("compute", "0x20", [("r00-n01", 3)], name="burn_in")
    assert "PKey 0x20" in problem(await api.put("/nodes/r00-n01", json=new), 409, "site_conflict")["detail"]
    await sim.delete_pkey("compute", "0x20")

    ok(await api.post("/pause", json={"device": "compute", "reason": "so that the stranger stays"}))
    await sim.add_ports("compute", "0x100", [("r00-n01", 3)], name=(await sim.pkeys())["0x100"]["name"])
    assert "PKey 0x100" in problem(await api.put("/nodes/r00-n01", json=new), 409, "site_conflict")["detail"]
    assert await api.read("/nodes/r00-n01") == old
    ok(await api.post("/resume", json={"device": "compute"}))

    async def taken_back():
        ok(await api.put("/nodes/r00-n01", json=new))

    await until_passes(taken_back)
    assert new["hcas"][3][0] not in (await sim.pkeys())["0x100"]["members"]
