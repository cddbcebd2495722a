import asyncio

import grpc
import httpx
import pytest

from fabricmgr_adapters.simulator import SimulatorError
from tests.simulator.wire import Nmx, at, guid, ufm_client

TWO = [at(1, 1), at(1, 2)]


async def members(sim):
    return sum(len(partition["gpus"]) for partition in await sim.partitions("rack00"))


def add(sim, ufm):
    return ufm.post("/resources/pkeys", json={"pkey": "0x1", "guids": [guid(sim), guid(sim, gpu=1)]})


@pytest.mark.parametrize(
    ("kind", "code", "status", "outcome", "applied"),
    [
        ("refuse", "BADPARAM", 400, "refused", 0),
        ("temporary", "NOT_READY", 503, "refused", 0),
        ("fail", "TIMEOUT", 500, "dropped", 0),
        ("apply_then_fail", "TIMEOUT", 500, "applied", 2),
        ("partial", "TIMEOUT", 500, "partial", 1),
        ("late", "TIMEOUT", 500, "pending", 0),
    ],
)
async def test_a_fault_gives_its_answer_and_effect(sim, nmx, ufm, kind, code, status, outcome, applied):
    fault = await sim.fault(None, kind, count=2)
    assert (await nmx.create(1, "a", TWO), (await add(sim, ufm)).status_code) == (code, status)
    assert await members(sim) == sum(len(pkey["members"]) for pkey in (await sim.pkeys()).values()) == applied
    assert [(write["outcome"], write["fault"]) for write in await sim.writes()] == [(outcome, kind)] * 2
    assert (await fault.fired(), await nmx.create(2, "b")) == (2, "SUCCESS")


async def test_skip_count_call_and_code(sim, nmx):
    await sim.fault("rack01", "refuse")
    fault = await sim.fault("rack00", "refuse", call="delete", skip=1, count=None, code="NOT_SUPPORTED")
    assert [await nmx.create(n, f"p{n}") for n in (1, 2)] == ["SUCCESS"] * 2
    assert [await nmx.delete(n) for n in (1, 2, 2)] == ["SUCCESS", "NOT_SUPPORTED", "NOT_SUPPORTED"]
    await fault.clear()
    assert (await nmx.delete(2), await fault.fired()) == ("SUCCESS", 2)
    await sim.fault("rack00", "fail", call="read", code="grpc:INTERNAL")
    with pytest.raises(grpc.aio.AioRpcError, match="INTERNAL"):
        await nmx.gpus()


@pytest.mark.parametrize(
    ("kind", "while_held", "afterwards", "origin"),
    [
        ("hang", 0, 0, "client"),
        ("apply_then_hang", 2, 2, "client"),
        ("gate_before", 0, 2, "late"),
        ("gate_after", 2, 2, "client"),
    ],
)
async def test_a_held_write_outlives_its_caller(sim, nmx, kind, while_held, afterwards, origin):
    fault = await sim.fault("rack00", kind)
    call = asyncio.create_task(nmx.create(1, "a", TWO))
    await fault.wait_held()
    assert (await members(sim), call.done()) == (while_held, False)
    call.cancel()
    await asyncio.wait([call])
    await nmx.gpus()  # Follows the cancellation down the same connection.
    await fault.release()
    assert (await members(sim), (await sim.writes())[0]["origin"]) == (afterwards, origin)


async def test_a_gate_answers_a_caller_that_waited(sim, ufm):
    fault = await sim.fault("compute", "gate_before")
    call = asyncio.create_task(add(sim, ufm))
    await fault.wait_held()
    await fault.release()
    assert ((await call).status_code, (await sim.writes())[0]["origin"]) == (200, "client")


async def test_a_late_write_lands_after_its_delay(sim, nmx):
    stream = nmx.call("Subscribe")
    await stream.read()
    await sim.fault("rack00", "late", delay_s=0.05)
    assert await nmx.create(1, "a", TWO) == "TIMEOUT"
    await stream.read()
    assert await members(sim) == 2


async def test_latency_comes_before_the_effect(sim, nmx):
    await sim.latency("rack00", write_s=0.05)
    await nmx.create(1, "a")
    [write] = await sim.writes()
    assert write["applied_at"] - write["time"] > 0.04


async def test_a_device_hangs_or_goes_down_alone_and_comes_back_on_its_port(sim, nmx, ufm):
    await sim.hang("rack00")
    with pytest.raises(grpc.aio.AioRpcError, match="DEADLINE_EXCEEDED"):
        await nmx.call("GetDomainStateInfo", timeout=0.1)
    assert (await ufm.get("/app/ufm_version")).is_success
    await sim.down(["rack00", "compute"])
    with pytest.raises(httpx.ConnectError):
        await ufm.get("/app/ufm_version")
    with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
        await nmx.hello()
    async with Nmx(sim, rack=1) as other:
        assert await other.hello() == "SUCCESS"
    await sim.up()
    async with Nmx(sim) as again:
        assert (await again.hello(), (await ufm.get("/app/ufm_version")).status_code) == ("SUCCESS", 200)


async def test_reset_drops_what_is_in_flight(sim, factory_nmx):
    before = await sim.state()
    fault = await sim.fault("rack00", "gate_before")
    call = asyncio.create_task(factory_nmx.create(1, "a"))
    await fault.wait_held()
    await sim.create_pkey("compute", "0x1", ["r00-n01"])
    await sim.down("compute")
    await sim.reset()
    assert await call == "TIMEOUT"
    assert (await sim.state(), await sim.writes(outside=True), await sim.faults()) == (before, [], [])
    async with ufm_client(sim) as ufm:
        assert (await ufm.get("/resources/pkeys")).json() == ["0x7fff"]


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("down", {"device": "rack9"}, "no device 'rack9'"),
        ("fault", {"device": "rack00", "kind": "explode"}, "kind"),
        ("fault", {"device": "rack00", "kind": "refuse", "code": "NOPE"}, "NOPE"),
        ("fault", {"device": "compute", "kind": "refuse", "code": 7}, "HTTP status"),
        ("configure", {"latency": 1}, "latency"),
        ("set_gpu_health", {"node": "r00-n01", "index": 4, "health": "degraded"}, "index 4"),
        ("set_port", {"port": "leaf", "up": False}, "no port 'leaf'"),
        ("edit_partition", {"rack": "rack00", "call": "create", "gpus": ["r00-n01"]}, "in use"),
        ("_devices", {}, "no call"),
    ],
)
async def test_a_bad_control_call_names_its_fault(sim, call, arguments, message):
    with pytest.raises(SimulatorError, match=message):
        await sim.call(call, **arguments)


async def test_the_control_api_needs_the_token_and_post(sim, ufm):
    bearer = {"Authorization": f"Bearer {sim.token}"}
    assert (await ufm.get(f"{sim.url}/state")).status_code == 401
    assert (await ufm.get(f"{sim.url}/down", headers=bearer)).status_code == 405
    assert list((await ufm.get(f"{sim.url}/state?device=rack01", headers=bearer)).json()["racks"]) == ["rack01"]
