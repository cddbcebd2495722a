import grpc
import pytest

from fabricmgr_adapters.schema import nmx_c_pb2 as pb
from tests.simulator.wire import DEFAULT, Nmx, at, code


async def test_hello_comes_first_on_each_connection(sim, nmx):
    async with Nmx(sim) as second:
        with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
            await second.gpus()
        await sim.configure(without_hello="code")
        assert await second.delete(1) == "CONNECTION_NOT_VALID"
        assert await second.hello(gateway_id="") == "BADPARAM"
        assert await second.hello(major_version=3) == "VERSION_MISMATCH"
        assert await second.delete(1) == "CONNECTION_NOT_VALID"
        assert await second.hello(minor_version=5) == "SUCCESS"
        assert len(await second.gpus()) == 72
    assert (await sim.counts("rack00"))["rack00"]["connections"] == 2


async def test_the_default_partition_holds_every_gpu_and_multicast_group(factory_nmx):
    nmx = factory_nmx
    default = (await nmx.partitions())[DEFAULT]
    assert (default.name, default.num_gpus, default.attr.multicast_groups_limit) == ("Default Partition", 72, 1024)
    assert await nmx.create(1, "a", [at(1, 1)]) == "RESOURCE_IN_USE"
    assert await nmx.remove(DEFAULT, [at(1, 1)]) == "SUCCESS"
    assert await nmx.create(1, "a", [at(1, 1)], limit=4) == "RESOURCE_EXHAUSTED"
    assert await nmx.create(1, "a", [at(1, 1)]) == "SUCCESS"


async def test_bad_writes_get_their_codes_and_change_nothing(sim, nmx):
    uid = (await nmx.gpus())[8].gpu_uid
    assert await nmx.create(1, "a", [at(1, 1)], limit=1000) == "SUCCESS"
    before = await sim.state()
    assert await nmx.create(1, "b") == "PARTITION_ID_IN_USE"
    assert await nmx.create(2, "a") == "PARTITION_NAME_IN_USE"
    assert await nmx.create(DEFAULT, "b") == "BADPARAM"
    assert await nmx.create(2, "b" * 256) == "BADPARAM"
    assert await nmx.create(2, "b", limit=18) == "BADPARAM"
    assert await nmx.create(2, "b", limit=28) == "RESOURCE_EXHAUSTED"
    assert await nmx.create(2, "b", [at(2, 1), uid]) == "BADPARAM"
    assert await nmx.create(2, "b", [at(2, 1), at(1, 1)]) == "RESOURCE_IN_USE"
    assert await nmx.add(1, [at(1, 1)]) == "RESOURCE_IN_USE"
    assert await nmx.add(1, [at(2, 1), at(9, 1)]) == "RESOURCE_BAD"
    assert await nmx.add(1, [uid]) == "BADPARAM"
    assert await nmx.add(1, []) == "BADPARAM"
    assert await nmx.remove(1, [at(1, 1), at(1, 2)]) == "RESOURCE_NOT_IN_USE"
    assert await nmx.delete(2) == "PARTITION_ID_NOT_IN_USE"
    assert await nmx.delete(0, name="b") == "PARTITION_NAME_NOT_IN_USE"
    assert await nmx.delete(1, name="b") == "PARTITION_ID_NAME_MISMATCH"
    assert code(await nmx.call("GetGpuInfoList")) == code(await nmx.call("GetPartitionIdList")) == "BADPARAM"
    await sim.configure(conflict_codes="new", max_partitions=1)
    assert (await nmx.add(1, [at(1, 1)]), await nmx.create(2, "b", [at(1, 1)])) == (24, 25)
    assert await nmx.create(2, "b") == "RESOURCE_EXHAUSTED"
    await sim.configure(control_plane="standby")
    assert await nmx.delete(1) == "NOT_CONFIGURED"
    assert await sim.state() == before


async def test_an_empty_partition_lives_on_and_takes_either_kind(sim, nmx):
    assert await nmx.create(0, "a", [at(1, 1)]) == await nmx.remove(1, [at(1, 1)]) == "SUCCESS"
    assert await nmx.add(1, [(await nmx.gpus())[5].gpu_uid], reroute=False) == "SUCCESS"
    [partition] = await sim.partitions("rack00")
    assert (partition["type"], partition["routed"]) == ("uid", False)
    assert (partition["locations"], partition["gpus"]) == (["1.2.1.2"], [["r00-n02", 1]])


async def test_a_swap_under_a_uid_partition_needs_a_factory_reset(sim, nmx):
    old = (await nmx.gpus())[0].gpu_uid
    await nmx.create(1, "a", [old])
    await sim.swap_tray("r00-n01")
    new = (await nmx.gpus())[0]
    assert new.partition_id.partition_id == 1
    assert (await nmx.partitions())[1].gpu_location_list[0].loc.slot_id == 0
    assert (await nmx.remove(1, [old]), await nmx.remove(1, [new.gpu_uid])) == ("RESOURCE_BAD", "RESOURCE_NOT_IN_USE")
    await sim.factory_reset("rack00")
    assert list(await nmx.partitions()) == [DEFAULT]


async def test_a_pulled_tray_leaves_a_placeholder_and_uid_zero(sim, nmx):
    await nmx.create(1, "a", [at(1, 1)])
    await sim.set_tray("r00-n01", present=False)
    await sim.set_gpu_health("r00-n02", 0, "no_nvlink")
    gpus, trays = await nmx.gpus(), (await nmx.call("GetComputeNodeInfoList")).node_info_list
    assert (len(gpus), gpus[0].gpu_health) == (68, pb.NMX_GPU_HEALTH_NO_NVLINK)
    assert (trays[0].loc.tray_index, trays[1].node_health) == (2**64 - 1, pb.NMX_COMPUTE_NODE_HEALTH_DEGRADED)
    assert (await nmx.partitions())[1].gpu_uid_list == [0]
    assert (await nmx.add(1, [at(1, 2)]), await nmx.remove(1, [at(1, 1)])) == ("RESOURCE_BAD", "SUCCESS")


async def test_gpus_are_freed_late_and_reads_lag(sim, nmx):
    await nmx.create(1, "a", [at(1, 1)])
    await sim.configure("rack00", free_delay_s=60, read_lag_s=60)
    assert await nmx.delete(1) == "SUCCESS"
    assert await nmx.create(2, "b", [at(1, 1)]) == "RESOURCE_IN_USE"
    assert (list(await nmx.partitions()), await sim.partitions("rack00")) == ([1], [])
    await sim.configure("rack00", read_lag_s=0)
    assert await nmx.partitions() == {}


async def test_a_client_hears_others_changes_but_only_the_event_of_its_own(sim, nmx):
    stream = nmx.call("Subscribe")
    assert code((await stream.read()).subscription_response) == "SUCCESS"
    await nmx.create(1, "a")
    await sim.add_gpus("rack00", 1, ["r00-n01"])
    kinds = [(await stream.read()).WhichOneof("notification") for _ in range(3)]
    assert kinds == ["fm_event", "update_partition_response", "fm_event"]


async def test_a_silent_stream_loses_events_and_heartbeats_resume(sim, nmx):
    stream = nmx.call("Subscribe", heart_beat_rate=1)
    await stream.read()
    await sim.configure("rack00", silent=True)
    await nmx.create(1, "a")
    await sim.configure("rack00", silent=False)
    assert (await stream.read()).WhichOneof("notification") == "domain_state_info"


async def test_a_restart_forgets_hello_and_lists_nothing_for_a_while(sim, nmx):
    await sim.configure(hello_scope="gateway", without_hello="code")
    await nmx.hello()
    await nmx.create(1, "a")
    await sim.restart("rack00", empty_s=60)
    async with Nmx(sim) as again:
        assert await again.delete(1) == "CONNECTION_NOT_VALID"
        await again.hello()
        assert await again.partitions() == {}
    assert len(await sim.partitions("rack00")) == 1
