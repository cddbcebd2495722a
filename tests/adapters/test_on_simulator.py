"""Both drivers against the simulator, over sockets."""

import asyncio
from collections import Counter
from contextlib import aclosing
from dataclasses import replace

import pytest

from fabricmgr.domain.devices import (
    DEFAULT_PARTITION,
    Cause,
    Change,
    Credentials,
    DefaultPKey,
    Endpoint,
    OutcomeUnknown,
    Partition,
    Polling,
    Qos,
    Refused,
    Temporary,
    Unreachable,
)
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.ufm import Ufm
from tests.support.api import eventually

GPUS = ["1.1.1.1", "1.1.1.2", "1.18.1.4"]


@pytest.fixture(scope="module")
def process():
    with Simulator(racks=3, default_partition="uid") as simulator:
        yield simulator


@pytest.fixture
async def sim(process):
    await process.reset()
    return process


@pytest.fixture
async def connect(sim):
    drivers = []

    def connect(device, **options):
        if device == "compute":
            options = {"credentials": Credentials(token=sim.token)} | options
            drivers.append(Ufm(Endpoint(sim.site["subnets"][0]["url"], **options)))
        else:
            drivers.append(NmxController(Endpoint(sim.site["racks"][0]["controller"], **options)))
        return drivers[-1]

    yield connect
    for driver in drivers:
        await driver.close()


@pytest.fixture(params=["rack00", "compute"])
async def device(request, sim):
    await sim.delete_partition("rack00", DEFAULT_PARTITION)
    return request.param


@pytest.fixture
def members(sim, device):
    return ports(sim)[:3] if device == "compute" else GPUS


@pytest.fixture
def blue(members):
    return Partition(0x101, "fm_blue_1", frozenset(members[:2]))


async def hang_up_is_noticed(driver):
    """gRPC learns of it on a thread of its own, and the outcome of a write sent before then is rightly unknown."""

    async def lost():
        return driver._connection._session.lost

    if isinstance(driver, NmxController):
        await eventually(lost)


def ports(sim):
    return [guid for rack in sim.site["racks"] for node in rack["nodes"] for gpu in node["hcas"] for guid in gpu]


def first_node(sim):
    return sim.site["racks"][0]["nodes"][0]["name"]


async def read(driver, number=0x101):
    return next((p for p in (await driver.partitions(number)).partitions if p.number == number), None)


async def test_a_partition_from_creation_to_deletion(sim, connect, device, members, blue):
    driver = connect(device)
    await driver.create(blue)
    assert await read(driver) == blue
    await driver.add(blue, {members[2]})
    await driver.remove(blue, {members[0]})
    assert list((await driver.partitions()).partitions) == [replace(blue, members=frozenset(members[1:]))]
    await driver.delete(blue)
    assert await read(driver) is None
    await driver.create(replace(blue, members=frozenset()))
    assert (await read(driver)).members == set()
    assert [write["outcome"] for write in await sim.writes(device)] == ["applied"] * 5


@pytest.mark.parametrize(
    ("kind", "error", "lands"),
    [
        ("refuse", Refused, False),
        ("temporary", Temporary, False),
        ("fail", OutcomeUnknown, False),
        ("apply_then_fail", OutcomeUnknown, True),
        ("apply_then_hang", OutcomeUnknown, True),
    ],
)
async def test_a_failed_write_is_sent_once_and_classed_truthfully(sim, connect, device, blue, kind, error, lands):
    driver = connect(device, write_timeout_s=0.5 if "hang" in kind else 10)
    await driver.partitions()
    fault = await sim.fault(device, kind, count=None)
    with pytest.raises(error):
        await driver.create(blue)
    assert await fault.fired() == 1
    assert await read(driver) == (blue if lands else None)


async def test_a_dead_device_is_unreachable_and_usable_as_soon_as_it_is_back(sim, connect, device, blue):
    driver = connect(device)
    await driver.partitions()
    await sim.down(device)
    await hang_up_is_noticed(driver)
    for _ in range(3):
        with pytest.raises(Unreachable):
            await driver.create(blue)
    await sim.up(device)
    await driver.create(blue)
    assert len(await sim.writes(device)) == 1


async def test_a_hung_device_is_unreachable(sim, connect, device):
    driver = connect(device, read_timeout_s=0.5)
    await sim.hang(device)
    with pytest.raises(Unreachable, match="in time"):
        await driver.survey()


async def test_changes_follow_the_device(sim, connect, device, blue):
    async def until(wanted):
        while await anext(changes) is not wanted:
            pass

    driver = connect(device, heartbeat_s=0.02)
    async with aclosing(driver.changes()) as changes, asyncio.timeout(30):
        assert await anext(changes) is Change.HARDWARE
        before = await driver.survey()
        await driver.create(blue)
        await until(Change.PARTITIONS)
        assert await driver.survey() is before
        await sim.set_tray(first_node(sim), present=False)
        await until(Change.HARDWARE)
        assert await driver.survey() != before
        await sim.down(device)
        with pytest.raises(Unreachable):
            await until(None)


async def test_a_calm_rack_is_surveyed_in_one_call_that_still_finds_what_no_event_told_of(sim, connect):
    async def listen():
        async for _ in changes:
            pass

    async def survey_and_its_calls():
        before = Counter((await sim.counts("rack00"))["rack00"]["calls"])
        return await driver.survey(), Counter((await sim.counts("rack00"))["rack00"]["calls"]) - before

    async def calm():
        return await survey_and_its_calls() == (first, {"GetGpuInfoList": 1})

    async def beat_heard():
        return bool(driver._calm)

    driver = connect("rack00", heartbeat_s=1)
    first = await driver.survey()
    assert (await survey_and_its_calls())[1].total() == 3, "nothing vouches for a rack that is not listened to"
    async with aclosing(driver.changes()) as changes, asyncio.TaskGroup() as tasks:
        listening = tasks.create_task(listen())
        await eventually(calm)
        await eventually(beat_heard)
        listening.cancel()
        await sim.set_gpu_health(first_node(sim), 0, "no_nvlink")
        assert "degraded" in (await driver.survey()).tray_health.values()


async def test_a_controller_that_goes_silent_and_answers_no_read_is_down(sim, connect):
    async with aclosing(connect("rack00", heartbeat_s=1).changes()) as changes:
        await anext(changes)
        await sim.configure("rack00", silent=True, read_latency_s=60)
        with pytest.raises(Unreachable, match=r"silent for 2\.5 s"):
            await anext(changes)


@pytest.mark.parametrize(
    ("behaviour", "why"),
    [
        ({"subscribe": "not_supported"}, "return code 4"),
        ({"subscribe": "unimplemented"}, "UNIMPLEMENTED"),
        ({"no_heartbeats": True}, "no heartbeats"),
        ({"silent": True}, "silent for 3 s"),
    ],
)
async def test_a_controller_whose_stream_is_of_no_use_is_polled(sim, connect, behaviour, why):
    await sim.configure("rack00", **behaviour)
    driver = connect("rack00", heartbeat_s=1, read_timeout_s=3)
    async with aclosing(driver.changes()) as changes, asyncio.timeout(30):
        checking = asyncio.ensure_future(driver.check_stream())
        assert await anext(changes) is Change.HARDWARE
        while not isinstance(change := await anext(changes), Polling):
            pass
        assert why in change.reason
        await sim.delete_partition("rack00", DEFAULT_PARTITION)
        assert await anext(changes) is Change.PARTITIONS
        with pytest.raises(Unreachable, match=why):
            await checking
        await sim.down("rack00")
        with pytest.raises(Unreachable):
            async for _ in changes:
                pass


async def test_polling_finds_a_failed_gpu_and_ends_when_the_stream_works(sim, connect):
    await sim.configure("rack00", subscribe="not_supported")
    driver = connect("rack00", heartbeat_s=1)
    async with aclosing(driver.changes()) as changes, asyncio.timeout(30):
        assert await anext(changes) is Change.HARDWARE
        assert (await anext(changes)).reason
        await sim.set_gpu_health(first_node(sim), 0, "no_nvlink")
        assert await anext(changes) is Change.HARDWARE
        await sim.configure("rack00", subscribe="accept")
        while await anext(changes) != Polling(None):
            pass


async def test_a_controller_that_takes_only_what_nvidias_own_client_sends(sim, connect):
    await sim.delete_partition("rack00", DEFAULT_PARTITION)
    await sim.configure("rack00", locations="refuse", id_and_name="refuse")
    driver, blue = connect("rack00"), Partition(0x101, "fm_blue_1", frozenset(GPUS[:2]), by_uid=True)
    with pytest.raises(Refused):
        await driver.create(replace(blue, by_uid=False))
    await driver.create(blue)
    await driver.add(blue, {GPUS[2]})
    await driver.remove(blue, {GPUS[0]})
    assert await read(driver) == replace(blue, members=frozenset(GPUS[1:]))
    with pytest.raises(Refused):
        await driver.delete(replace(blue, by_uid=False))
    await driver.delete(blue)
    assert await read(driver) is None


@pytest.mark.parametrize(("qos_on_add", "at_first"), [("honour", Qos(4, 200, 3)), ("ignore", Qos(2, 2.5, 0))])
async def test_a_pkeys_qos_is_set_and_read_back(sim, connect, qos_on_add, at_first):
    await sim.configure("compute", qos_on_add=qos_on_add)
    driver, blue = connect("compute"), Partition(0x101, "fm_blue_1", frozenset(ports(sim)[:1]), qos=Qos(4, 200, 3))
    await driver.create(blue)
    assert (await read(driver)).qos == at_first
    await driver.set_qos(blue, Qos(4, 100, 1))
    await driver.add(await read(driver), set(ports(sim)[1:2]))
    assert (await read(driver)).qos == (await driver.qos())[0x101] == Qos(4, 100, 1)


async def test_a_ufm_that_is_dialled_by_ip_gets_its_name_as_host(sim, connect):
    await sim.configure("compute", virtual_host="ufm.test")
    assert (await connect("compute", server_name="ufm.test").survey()).ports
    with pytest.raises(Refused, match=r"421.*server_name"):
        await connect("compute").survey()


async def test_a_link_without_a_switch_costs_no_other_link(sim, connect):
    driver = connect("compute")
    links = await driver.links()
    await sim.configure("compute", switchless_link=True)
    assert "02000000ffff0010" in (await driver._rest.get("/resources/links")).text
    assert await driver.links() == links


@pytest.mark.parametrize("without_hello", ["unavailable", "code"])
async def test_a_restart(sim, connect, without_hello):
    await sim.configure("rack00", without_hello=without_hello)
    driver = connect("rack00")
    [default] = (await driver.partitions()).partitions
    await sim.restart("rack00", empty_s=60)
    listing = await driver.partitions()
    assert (list(listing.partitions), listing.trusted) == ([], False)
    await sim.restart("rack00")
    await hang_up_is_noticed(driver)
    await driver.delete(default)
    assert await sim.partitions("rack00") == []


async def test_gpus_leave_a_default_partition_that_names_uids(sim, connect):
    driver = connect("rack00")
    survey, default = await driver.survey(), await read(driver, DEFAULT_PARTITION)
    assert (len(survey.gpus), len(survey.tray_health), survey.multicast_groups) == (72, 18, 1024)
    assert default.by_uid
    assert default.members == {gpu.location for gpu in survey.gpus}
    await driver.remove(default, set(GPUS))
    assert (await read(driver, DEFAULT_PARTITION)).members == default.members - set(GPUS)


async def test_a_tray_swapped_inside_a_uid_partition(sim, connect):
    driver = connect("rack00")
    await sim.swap_tray(first_node(sim))
    default = await read(driver, DEFAULT_PARTITION)
    assert default.members == {gpu.location for gpu in (await driver.survey()).gpus}
    assert default.health == "degraded"
    with pytest.raises(Refused, match="pulled or replaced"):
        await driver.delete(default)


@pytest.mark.parametrize("codes", ["old", "new"])
async def test_conflicts_are_temporary(sim, connect, codes):
    await sim.delete_partition("rack00", DEFAULT_PARTITION)
    await sim.configure("rack00", conflict_codes=codes, free_delay_s=60)
    driver, blue = connect("rack00"), Partition(0x101, "fm_blue_1", frozenset(GPUS), multicast_limit=56)
    await driver.create(blue)
    await driver.remove(blue, {GPUS[0]})
    for write in (
        driver.create(blue),
        driver.add(blue, {GPUS[1]}),
        driver.add(blue, {GPUS[0]}),
        driver.remove(blue, {GPUS[0]}),
        driver.delete(replace(blue, name="fm_gold_2")),
    ):
        with pytest.raises(Temporary):
            await write
    assert await read(driver) == replace(blue, members=frozenset(GPUS[1:]))


@pytest.mark.parametrize(
    ("behaviour", "name", "membership"),
    [
        ({}, "fm_blue_1", "limited"),
        ({"absent_pkey": "404", "default_membership": "full"}, "fm_blue_1", "full"),
        ({"ufm_version": "6.18.0", "early_partition_name": "400"}, None, None),
    ],
)
async def test_a_large_pkey_on_each_kind_of_ufm(sim, connect, behaviour, name, membership):
    await sim.configure("compute", **behaviour)
    driver = connect("compute", credentials=Credentials(username=sim.username, password=sim.password))
    guids = ports(sim)
    blue = Partition(0x101, "fm_blue_1", frozenset(guids))
    await driver.create(blue)
    assert await read(driver) == replace(blue, name=name)
    await driver.remove(blue, set(guids[: driver.removal_limit]))
    await driver.remove(blue, set(guids[driver.removal_limit :]))
    assert await read(driver) is None
    await driver.delete(blue)
    assert await driver.default_pkey() == DefaultPKey(membership)


async def test_adding_a_member_again_sets_its_flags_right(sim, connect):
    driver, guid = connect("compute"), ports(sim)[0]
    await sim.create_pkey("compute", "0x101", guids=[guid], membership="limited")
    pkey = await read(driver)
    assert pkey.limited == pkey.misflagged == {guid}
    await driver.add(pkey, pkey.misflagged)
    assert await read(driver) == Partition(0x101, pkey.name, frozenset({guid}))


async def test_ports_and_cables_are_those_of_the_site(sim, connect):
    driver = connect("compute")
    leaves = {port.guid: port.switch for port in (await driver.survey()).ports if port.up}
    assert leaves.keys() == set(ports(sim))
    ends = [sorted((link.a, link.b), key=lambda end: end.is_switch) for link in await driver.links()]
    assert {host.guid: leaf.guid for host, leaf in ends if not host.is_switch} == leaves
    assert any(end.is_switch for end, _ in ends)
    assert (await driver.hardening())["m_key"] is True


async def test_a_wrong_token(connect):
    with pytest.raises(Refused, match=r"check FABRICMGR_CRED_ANNEX_UFM_TOKEN$") as caught:
        await connect("compute", credentials=Credentials(token="wrong", prefix="FABRICMGR_CRED_ANNEX_")).survey()
    assert caught.value.cause is Cause.CREDENTIALS
