import pytest

from tests.simulator.wire import at, guid


async def found(sim):
    return [(violation["kind"], violation["origin"]) for violation in await sim.violations()]


async def join(sim, ufm, pkey, name, *gpus):
    body = {"pkey": pkey, "partition_name": name, "guids": [guid(sim, gpu=gpu) for gpu in gpus]}
    return await ufm.post("/resources/pkeys", json=body)


async def test_a_clean_handover_and_shared_pkeys_are_no_violation(sim, nmx, ufm):
    await join(sim, ufm, "0x1", "fm_blue_team_x1", 0)
    await nmx.create(1, "fm_blue_team_x2", [at(1, 1)])
    await join(sim, ufm, "0x10", "storage", 0, 1)
    await nmx.delete(1)
    await ufm.delete("/resources/pkeys/0x1")
    await nmx.create(1, "fm_gold_x3", [at(1, 1)])
    await join(sim, ufm, "0x2", "fm_gold_x4", 0)
    assert [write["outcome"] for write in await sim.writes()] == ["applied"] * 7
    assert await found(sim) == []


async def test_a_port_in_two_pkeys_is_blamed_on_the_second_write(sim, ufm):
    await join(sim, ufm, "0x1", "a", 0)
    await sim.add_ports("compute", "0x2", [("r00-n01", 0)])
    assert await found(sim) == [("port_in_two_pkeys", "outside")]
    assert (await sim.violations())[0]["write"]["target"] == "0x2"


@pytest.mark.parametrize("version", ["6.23.1-6", "6.20.0-1"])
async def test_a_gpu_handed_over_before_its_port_left_mixes_tenants(sim, nmx, ufm, version):
    await sim.configure(ufm_version=version)
    await nmx.create(1, "fm_blue_x1", [at(1, 1), at(1, 2)])
    await join(sim, ufm, "0x1", "fm_blue_x2", 0, 1)
    await nmx.remove(1, [at(1, 2)])
    assert await found(sim) == []
    await nmx.create(2, "fm_gold_x3", [at(1, 2)])
    assert await found(sim) == [("tenants_mixed", "client")]
    assert (await sim.violations())[0]["gpus"] == [["r00-n01", 1]]


async def test_a_late_write_is_told_apart(sim, nmx, ufm):
    fault = await sim.fault("compute", "late")
    await join(sim, ufm, "0x1", "fm_blue_x1", 0)
    await nmx.create(1, "fm_gold_x2", [at(1, 1)])
    await fault.release()
    assert await found(sim) == [("tenants_mixed", "late")]
    assert await sim.violations("client") == []


async def test_ports_talk_by_their_tables(sim, ufm):
    one, other = guid(sim), guid(sim, gpu=1)
    assert not await sim.can_talk(one, other)
    await sim.configure(default_membership="full")
    assert await sim.can_talk(one, other)
    await sim.configure(default_membership="limited", sweep_s=60)
    await join(sim, ufm, "0x1", "a", 0, 1)
    assert not await sim.can_talk(one, other)
    await sim.configure(sweep_s=0)
    assert await sim.can_talk(one, other)
