"""A real backup, a fabric that moves on, and a restore. The simulator checks isolation after every write."""

import asyncio

import pytest

from fabricmgr.store.recovery import backup
from fabricmgr.store.recovery.backup import BackupError
from tests.support import fabric
from tests.support.api import eventually, ok, problem
from tests.support.waiting import stop_for_restore, until_site_is_read

pytestmark = pytest.mark.slow


class Disaster:
    """Since the backup, blue and gold swapped trays, gold grew into a rack, red left and green arrived."""

    async def strike(self, api, sim, serve, old_url, new_url, file):
        for name in ("red", "calm"):
            ok(await api.post("/tenants", json={"name": name}))
        ok(await api.set("blue", "r00-n01", "r00-n02", "r01-n01"))
        ok(await api.set("gold", "r00-n03", "r00-n04", "r01-n02"))
        ok(await api.set("red", "r02-n01"))
        ok(await api.set("calm", "r02-n09"))
        self.backed_up, self.fabric_then = await fabric.holdings(api), await sim.state()
        await backup.backup(old_url, file)

        ok(await api.release("blue", "r00-n02"))
        ok(await api.set("gold", "r00-n02", "r00-n03", "r01-n02", "r02-n02"))
        ok(await api.allocate("blue", "r00-n04"))
        ok(await api.delete("/tenants/red", params={"force": True}))
        self.last_tenant = ok(await api.post("/tenants", json={"name": "green"}))["id"]
        ok(await api.set("green", "r02-n01", "r01-n05"))
        self.lost, self.last_event = await fabric.holdings(api), (await api.items("/events/history"))[0]["id"]
        await api.stop()

        self.since = await fabric.last_write(sim)
        await backup.restore(new_url, file, "operator")
        self.api = await serve(url=new_url)
        await self.api.ready()
        return self

    async def take(self, side, *tenants, **params):
        return await self.api.post("/recovery", json={"side": side, "tenants": tenants}, params=params)

    async def differing(self):
        return {each["tenant"]: each for each in (await self.api.read("/recovery"))["tenants"]}


@pytest.fixture
async def disaster(api, sim, serve, database_url, new_database, tmp_path):
    return await Disaster().strike(api, sim, serve, database_url, await new_database("template0"), tmp_path / "dump")


def nodes(gpus):
    return [each["node"] for each in gpus]


async def test_the_fabrics_side_is_taken_without_a_write(disaster, sim):
    api, found = disaster.api, await disaster.differing()
    assert {
        name: (each["known"], nodes(each["only_in_database"]), nodes(each["only_on_fabric"]), each["entangled_with"])
        for name, each in found.items()
    } == {
        "blue": (True, ["r00-n02"], ["r00-n04"], ["gold"]),
        "gold": (True, ["r00-n04"], ["r00-n02", "r02-n02"], ["blue"]),
        "green": (False, [], ["r01-n05", "r02-n01"], ["red"]),
        "red": (True, ["r02-n01"], [], ["green"]),
    }
    problem(await api.allocate("calm", "r02-n10"), 409, "paused")
    ok(await api.post("/pause", json={"reason": "another reason"}))
    assert "blue differs" in problem(await api.post("/resume", json={}), 409, "undecided")["detail"]
    assert "gold" in problem(await disaster.take("fabric", "blue"), 409, "undecided")["detail"]
    ok(await disaster.take("fabric", "blue", "gold", dry_run=True))
    assert await disaster.differing() == found

    ok(await disaster.take("fabric", "blue", "gold"))
    ok(await disaster.take("fabric", "red"))
    ok(await disaster.take("fabric", "green", "calm"))
    ok(await api.post("/resume", json={}))
    assert await fabric.holdings(api) == disaster.lost | {"red": set()}
    assert [(await api.read("/audit"))[key] for key in ("verdict", "findings")] == ["isolated", []]
    assert await sim.writes(since=disaster.since) == []

    assert (await api.read("/tenants/green"))["id"] > disaster.last_tenant
    assert (await api.until_event("recovery.restored"))["id"] > disaster.last_event
    assert (await api.read("/usage", tenant="green"))["tenants"][0]["peak_gpus"] == 8
    ok(await api.set("red", "r00-n10", "r01-n10", "r02-n10"))
    ok(await api.allocate("green", "r00-n11"))
    ok(await api.release("gold", "r02-n02"))
    await fabric.assert_true_to_database(api, sim)
    assert await sim.violations() == []


async def test_the_databases_side_is_taken_without_mixing_tenants(disaster, sim):
    api = disaster.api
    assert "gold" in problem(await disaster.take("database", "blue"), 409, "undecided")["detail"]
    assert "green" in problem(await disaster.take("database", "red"), 409, "undecided")["detail"]
    ok(await api.post("/pause", json={"device": "rack00", "reason": "firmware"}))
    problem(await disaster.take("database", "blue", "gold"), 409, "paused")
    ok(await api.post("/resume", json={"device": "rack00"}))
    ok(await disaster.take("database", "blue", "gold", dry_run=True))
    assert await sim.writes(since=disaster.since) == []

    # While ports are still in the other tenant's PKey, no GPU may join a partition.
    fault = await sim.fault("compute", "refuse", call="remove", count=None)
    assert "only in part" in problem(await disaster.take("database", "blue", "gold"), 409, "undecided")["detail"]
    assert await fault.fired() and "add" not in {write["call"] for write in await sim.writes(since=disaster.since)}
    await fault.clear()
    ok(await disaster.take("database", "blue", "gold"))
    assert list(await disaster.differing()) == ["green", "red"]
    ok(await disaster.take("database", "green", "red"))
    assert await sim.state() == disaster.fabric_then

    ok(await api.post("/resume", json={}))
    assert await fabric.holdings(api) == disaster.backed_up

    async def read_as_free():
        return await api.states("r01-n05") + await api.states("r02-n02") == ["free"] * 8

    await eventually(read_as_free)
    ok(await api.set("calm", "r01-n05", "r02-n02"))
    await fabric.assert_true_to_database(api, sim)
    assert await sim.violations() == []
    problem(await disaster.take("fabric", "calm"), 409, "undecided")


async def test_each_tenant_can_take_its_own_side_once_its_devices_answer(disaster, sim):
    ok(await disaster.api.put("/site", json=sim.site | {"require_wipe": True}))
    await sim.down("rack02")
    await disaster.api.until_state("rack02", "unavailable")
    problem(await disaster.take("fabric", "red"), 503, "device_unavailable")
    await sim.up("rack02")
    await disaster.api.ready()
    ok(await disaster.take("fabric", "green", "red"))
    ok(await disaster.take("database", "blue", "gold"))
    ok(await disaster.api.post("/resume", json={}))
    assert nodes((await disaster.api.read("/maintenance"))["awaiting_wipe"]) == ["r02-n02"]
    assert await fabric.holdings(disaster.api) == disaster.backed_up | {"red": set(), "green": disaster.lost["green"]}
    await fabric.assert_true_to_database(disaster.api, sim)
    assert await sim.violations() == []


async def test_a_tray_swapped_since_the_backup_and_another_installations_pkey(api, sim, serve, database_url, tmp_path):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    await backup.backup(database_url, tmp_path / "dump")
    new = await sim.swap_tray("r00-n01")
    ok(await api.put("/nodes/r00-n01", json=new))
    await sim.create_pkey("compute", "0x500", guids=["0x946dae0000001111"], name="fm_blue_0123abcd")
    await sim.create_pkey("compute", "0x501", ["r02-n01"], guids=["0x946dae0000002222"], name="fm_half_0123abcd")
    await stop_for_restore(api, database_url)
    await backup.restore(database_url, tmp_path / "dump", "operator", replace=True)
    since, api = await fabric.last_write(sim), await serve()
    await api.ready()

    found = await api.read("/recovery")
    assert [each["id"] for each in found["foreign"]] == ["0x500"]
    assert "ports outside" in found["tenants"][0]["obstacles"][0]
    refusal = problem(await api.post("/recovery", json={"side": "database", "tenants": ["half"]}), 409, "undecided")
    assert "not ours to delete" in refusal["detail"]
    assert ok(await api.put("/nodes/r00-n01", json=new))["operations"] == []
    await until_site_is_read(api)
    assert [each["tenant"] for each in (await api.read("/recovery"))["tenants"]] == ["half"]
    ok(await api.post("/resume", json={"force": True}))
    assert await sim.writes(since=since) == []
    ok(await api.allocate("blue", "r01-n02"))
    assert len((await sim.pkeys())["0x100"]["members"]) == 12


async def test_a_backup_from_the_middle_of_an_operation_is_restored_over_the_database(
    serve, sim, database_url, tmp_path
):
    api, file = await (await serve(device_timeout_s=60)).set_up(sim.site), tmp_path / "dump"
    gate = await sim.fault("rack00", "gate_after")
    allocating = asyncio.create_task(api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    await backup.backup(database_url, file)
    await gate.release()
    operation = ok(await allocating)
    assert file.stat().st_mode & 0o777 == 0o600

    with pytest.raises(BackupError, match="Stop them all"):
        await backup.restore(database_url, file, "operator", replace=True)
    await stop_for_restore(api, database_url)
    with pytest.raises(BackupError, match="--replace"):
        await backup.restore(database_url, file, "operator")
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-300])
    with pytest.raises(BackupError, match="Nothing was changed"):
        await backup.restore(database_url, tmp_path / "cut", "operator", replace=True)
    await backup.restore(database_url, file, "operator", replace=True)

    since, api = await fabric.last_write(sim), await serve()
    await api.ready()
    await api.until_operation(operation, "rolling_back")
    decision = {"side": "fabric", "tenants": ["blue"]}
    problem(await api.post("/recovery", json=decision), 409, "tenant_busy")  # the backup knows of a write in flight
    async with api.plane.database.statements() as tx:
        await tx.run("UPDATE partitions SET unsettled_until = now()")
    ok(await api.post("/recovery", json=decision))
    ok(await api.post("/resume", json={}))
    assert (await api.states("r00-n01"), await sim.writes(since=since)) == (["allocated"] * 4, [])
    ok(await api.allocate("blue", "r00-n02"))
    await fabric.assert_true_to_database(api, sim)


@pytest.mark.parametrize(
    ("url", "address", "password"),
    [
        ("postgresql://fm:p%40ss@db:5432/fm?sslmode=require", "postgresql://fm@db:5432/fm?sslmode=require", "p@ss"),
        ("postgresql://a,b/fm?password=s%26t&user=fm", "postgresql://a,b/fm?user=fm", "s&t"),
        ("postgresql:///fm?host=%2Frun", "postgresql:///fm?host=%2Frun", None),
    ],
)
def test_a_password_stays_off_the_command_line(url, address, password):
    assert backup.without_password(url) == (address, password)
