"""The NMX-C driver against a scripted server, for exact requests and for replies that the simulator never gives."""

import asyncio
import shutil
from base64 import b64encode
from collections import defaultdict
from contextlib import aclosing
from dataclasses import replace

import grpc
import pytest

from fabricmgr.domain.devices import (
    Change,
    Credentials,
    Endpoint,
    OutcomeUnknown,
    Partition,
    Refused,
    Temporary,
    Unreachable,
)
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

BLUE = Partition(7, "blue", frozenset({"1.1.1.1"}))
METHODS = pb.DESCRIPTOR.services_by_name["NMX_Controller"].methods_by_name


def header(code=1, domain="domain-a"):
    return {"server_header": {"return_code": code, "domain_uuid": domain, "app_ver": "1.3.0"}}


def place(slot):
    return {"chassis_id": 1, "slot_id": slot, "host_id": 1}


def gpu(slot, gpu_id, uid, tray=0, health=1, partition=0):
    where = {"tray_index": tray, "location": place(slot)}
    return {
        "loc": where,
        "gpu_id": gpu_id,
        "gpu_uid": uid,
        "gpu_health": health,
        "partition_id": {"partition_id": partition},
    }


class Scripted(grpc.GenericRpcHandler):
    """Answers from `once`, then from `always`: a reply's fields, raw bytes, a gRPC status, or an event to wait for."""

    def __init__(self):
        self.once = defaultdict(list)
        self.always = {
            "GetDomainStateInfo": {"control_plane_state": 3, "nmx_controller_health": 1},
            "GetGpuInfoList": {"gpu_info_list": [gpu(1, 1, 2**63 + 5), gpu(1, 2, 0)]},
        }
        self.requests = defaultdict(list)
        self.metadata = {}
        self.notifications = asyncio.Queue()
        self.called = asyncio.Event()
        self.drivers = []

    def service(self, details):
        name = details.method.rpartition("/")[2]
        request_type, reply_type = (getattr(pb, t.name) for t in (METHODS[name].input_type, METHODS[name].output_type))

        async def unary(request, context):
            self.requests[name].append(request)
            self.metadata = dict(context.invocation_metadata())
            self.called.set()
            answer = self.once[name].pop(0) if self.once[name] else self.always.get(name, {})
            if isinstance(answer, asyncio.Event):
                await answer.wait()
                answer = {}
            if isinstance(answer, grpc.StatusCode):
                await context.abort(answer, f"scripted {self.metadata.get('authorization')} {'x' * 2000}")
            return answer if isinstance(answer, bytes) else reply_type(**header() | answer).SerializeToString()

        async def stream(request, context):
            self.requests[name].append(request)
            while (item := await self.notifications.get()) is not None:
                if isinstance(item, grpc.StatusCode):
                    await context.abort(item, "scripted")
                yield reply_type(**item).SerializeToString()

        if name == "Subscribe":
            return grpc.unary_stream_rpc_method_handler(stream, request_type.FromString)
        return grpc.unary_unary_rpc_method_handler(unary, request_type.FromString)

    async def start(self, certificate=None, client_ca=None):
        self.server = grpc.aio.server(handlers=[self])
        if certificate:
            pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
            tls = grpc.ssl_server_credentials([pair], client_ca and client_ca.read_bytes(), bool(client_ca))
            self.address = f"grpcs://127.0.0.1:{self.server.add_secure_port('127.0.0.1:0', tls)}"
        else:
            self.address = f"grpc://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        await self.server.start()

    def driver(self, **options):
        self.drivers.append(NmxController(Endpoint(self.address, **options)))
        return self.drivers[-1]

    def notify(self, *items):
        for item in items:
            self.notifications.put_nowait(item)


@pytest.fixture
async def unstarted():
    device = Scripted()
    yield device
    for driver in device.drivers:
        await driver.close()
    await device.server.stop(None)


@pytest.fixture
async def device(unstarted):
    await unstarted.start()
    return unstarted


@pytest.mark.parametrize(
    ("codes", "on_write", "on_read"),
    [
        ([2, 4, 7, 12, 15, 503], Refused, Refused),
        ([5, 8, 9, 13, 14, *range(16, 26)], Temporary, Temporary),
        ([0, 3, 6, 11, *range(26, 31), 500, 501, 502, 9999], OutcomeUnknown, Unreachable),
    ],
)
async def test_return_codes(device, codes, on_write, on_read):
    driver = device.driver()
    for code in codes:
        device.always["CreatePartition"] = device.always["GetPartitionInfoList"] = header(code)
        with pytest.raises(on_write, match=f"return code {code}"):
            await driver.create(BLUE)
        with pytest.raises(on_read):
            await driver.partitions()
    assert len(device.requests["CreatePartition"]) == len(device.requests["GetPartitionInfoList"]) == len(codes)


@pytest.mark.parametrize("answer", [b"", b"\xff\xff\xff", grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL])
async def test_an_unclear_answer_is_never_success_and_a_write_is_not_repeated(device, answer):
    device.always["CreatePartition"] = device.always["GetPartitionInfoList"] = answer
    driver = device.driver()
    with pytest.raises(OutcomeUnknown):
        await driver.create(BLUE)
    assert len(device.requests["CreatePartition"]) == 1
    with pytest.raises(Unreachable):
        await driver.partitions()


@pytest.mark.parametrize("rejection", [grpc.StatusCode.UNAVAILABLE, header(10)])
async def test_a_read_says_hello_again(device, rejection):
    device.once["GetPartitionInfoList"] = [rejection]
    assert (await device.driver().partitions()).domain_uuid == "domain-a"
    assert len(device.requests["Hello"]) == 2


async def test_a_write_rejected_for_want_of_hello_is_repeated_once(device):
    driver = device.driver()
    device.once["CreatePartition"] = [header(10)] * 3
    with pytest.raises(Unreachable):
        await driver.create(BLUE)
    await driver.create(BLUE)
    assert len(device.requests["CreatePartition"]) == len(device.requests["Hello"]) == 4


async def test_a_write_is_not_repeated_on_another_domain(device):
    driver = device.driver()
    await driver.partitions()
    device.once["DeletePartition"] = [header(10)]
    device.always["Hello"] = header(domain="domain-b")
    with pytest.raises(Temporary, match="another NVLink domain"):
        await driver.delete(BLUE)
    assert len(device.requests["DeletePartition"]) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(header(7), "major version"), (grpc.StatusCode.UNAUTHENTICATED, "NVLINK_PASSWORD"), ("hang", "in time")],
)
async def test_a_write_is_not_sent_without_hello(device, answer, cause):
    device.once["Hello"] = [asyncio.Event() if answer == "hang" else answer]
    with pytest.raises(Unreachable, match=cause):
        await device.driver(read_timeout_s=0.3 if answer == "hang" else 10).create(BLUE)
    assert not device.requests["CreatePartition"]


async def test_concurrent_calls_share_one_hello_even_if_one_gives_up(device):
    device.once["Hello"] = [gate := asyncio.Event()]
    driver = device.driver()
    first, *others = [asyncio.create_task(driver.partitions()) for _ in range(10)]
    await device.called.wait()
    first.cancel()
    gate.set()
    await asyncio.gather(*others)
    assert len(device.requests["Hello"]) == 1


async def test_a_failed_read_does_not_cancel_a_write_in_flight(device):
    driver = device.driver()
    await driver.partitions()
    device.called.clear()
    device.once["CreatePartition"] = [gate := asyncio.Event()]
    write = asyncio.create_task(driver.create(BLUE))
    await device.called.wait()
    device.once["GetPartitionInfoList"] = [grpc.StatusCode.INTERNAL]
    with pytest.raises(Unreachable):
        await driver.partitions()
    await driver.close()
    gate.set()
    await write


async def test_writes_carry_id_name_and_reroute(device):
    driver = device.driver()
    await driver.add(BLUE, {"1.18.1.4"})
    await driver.remove(BLUE, set())
    await driver.delete(Partition(32766, "Default Partition"))
    [add], [delete] = device.requests["AddGpusToPartition"], device.requests["DeletePartition"]
    assert (add.partition_id.partition_id, add.name, add.reroute) == (7, "blue", True)
    assert list(add.location_list) == [pb.GpuLocation(loc=place(18), gpu_id=4)]
    assert add.gateway_id == device.requests["Hello"][0].gateway_id != ""
    assert (delete.partition_id.partition_id, delete.name) == (32766, "")
    assert not device.requests["RemoveGpusFromPartition"]


async def test_a_uid_partition_with_a_stale_member(device):
    members = [{"loc": place(1), "gpu_id": 1}, {}]
    info = {"partition_id": {"partition_id": 7}, "gpu_location_list": members, "partition_type": 2, "health": 1}
    device.always["GetPartitionInfoList"] = {"partition_info_list": [info]}
    driver = device.driver()
    [partition] = (await driver.partitions()).partitions
    assert (partition.members, partition.by_uid, partition.health) == ({"1.1.1.1"}, True, "degraded")
    await driver.remove(partition, {"1.1.1.1"})
    with pytest.raises(Refused, match=r"no GPU at 1\.1\.1\.2"):
        await driver.remove(partition, {"1.1.1.2"})
    [request] = device.requests["RemoveGpusFromPartition"]
    assert (list(request.gpu_uid), list(request.location_list)) == ([2**63 + 5], [])


async def test_a_partition_listed_by_uid_alone_gets_its_places_from_the_gpu_list(device):
    info = {"partition_id": {"partition_id": 7}, "gpu_uid_list": [5], "health": 1}
    device.always["GetPartitionInfoList"] = {"partition_info_list": [info]}
    device.always["GetGpuInfoList"] = {"gpu_info_list": [gpu(1, 1, 4), gpu(2, 3, 5)]}
    [partition] = (await device.driver().partitions()).partitions
    assert (partition.members, partition.health) == ({"1.2.1.3"}, "healthy")


async def test_the_warm_up_counts_from_the_end_of_a_slow_start(device):
    driver = device.driver()
    device.once["GetPartitionInfoList"] = [{"partition_info_list": [{"name": "a"}]}, {}]
    device.once["GetDomainStateInfo"] = [{"control_plane_state": 6}]
    assert (await driver.partitions()).trusted
    with pytest.raises(Temporary):
        await driver.survey()
    await driver.survey()
    assert not (await driver.partitions()).trusted


async def test_an_empty_list_is_doubted_only_just_after_hello(device):
    driver = device.driver()
    device.once["GetPartitionInfoList"] = [{}, {"partition_info_list": [{"name": "a"}]}, {}, header(10)]
    assert [(await driver.partitions()).trusted for _ in range(4)] == [False, True, True, False]
    assert (await device.driver(warmup_s=0).partitions()).trusted


async def test_a_driver_that_is_never_surveyed_doubts_a_starting_controller_too(device):
    device.once["GetDomainStateInfo"] = [{"control_plane_state": 6}] * 2
    driver = device.driver(warmup_s=0)
    assert [(await driver.partitions()).trusted for _ in range(4)] == [False, False, True, True]
    assert len(device.requests["GetDomainStateInfo"]) == 3


async def test_a_restart_that_the_stream_outlives_brings_the_doubt_back(device):
    device.once["GetPartitionInfoList"] = [{"partition_info_list": [{"name": "a"}]}]
    driver = device.driver()
    assert [(await driver.partitions()).trusted for _ in range(2)] == [True, True]
    device.notify({"subscription_response": header()}, {"init_done": {}})
    async with aclosing(driver.changes()) as changes:
        assert [await anext(changes), await anext(changes)] == [Change.HARDWARE] * 2
        assert not (await driver.partitions()).trusted


async def test_one_survey_in_ten_is_full_however_calm_the_rack(device):
    beat = {"domain_state_info": device.always["GetDomainStateInfo"]}
    driver = device.driver()
    device.notify({"subscription_response": header()})
    async with aclosing(driver.changes()) as changes:
        for _ in range(11):
            await anext(changes)
            await driver.survey()
            device.notify(beat, {"delete_partition_response": {}})  # which shows that the beat has been heard
    assert [len(device.requests[each]) for each in ("GetGpuInfoList", "GetComputeNodeInfoList")] == [11, 2]


async def test_survey(device):
    gpus = [gpu(1, 2, 0, health=99), gpu(1, 1, 2**63 + 5), gpu(2, 1, 0, tray=2**64 - 1)]
    device.always["GetGpuInfoList"] = {"gpu_info_list": gpus}
    driver = device.driver()
    survey = await driver.survey()
    assert [(g.location, g.index, g.uid, g.health) for g in survey.gpus] == [
        ("1.1.1.1", 0, "0x8000000000000005", "healthy"),
        ("1.1.1.2", 1, None, "unknown"),
    ]
    gpus[1] = gpu(1, 1, 2**63 + 5, partition=7)
    assert await driver.survey() is survey
    gpus[1] = gpu(1, 1, 2**63 + 5, health=3)
    assert (await driver.survey()).gpus[0].health == "no_nvlink"
    assert len(device.requests["GetDomainProperties"]) == 1

    gpus.clear()
    with pytest.raises(Temporary, match="any GPUs"):
        await driver.survey()
    device.always["GetDomainStateInfo"] = {"control_plane_state": 6, "config_status_description": "no topology"}
    with pytest.raises(Temporary, match="unconfigured: no topology"):
        await driver.survey()


async def test_notifications(device):
    def beat(health):
        return {"domain_state_info": {"control_plane_state": 3, "nmx_controller_health": health}}

    moved = {"fm_event": {"fm_event_partition_change": {}}}
    driver = device.driver(heartbeat_s=0.01)
    await driver.survey()
    device.notify(grpc.StatusCode.UNAVAILABLE, {"subscription_response": header()})
    device.notify(beat(1), {}, moved, beat(2), beat(2), {"delete_partition_response": {}}, {"init_done": {}}, None)
    seen = []
    with pytest.raises(Unreachable, match="ended its event stream"):
        async for change in driver.changes():
            seen.append(change)
    assert seen == [Change.HARDWARE, Change.PARTITIONS] * 2 + [Change.HARDWARE]
    assert [request.heart_beat_rate for request in device.requests["Subscribe"]] == [1, 1]


async def test_closing_ends_the_stream_with_an_error_and_cancelling_with_none(device):
    driver = device.driver()
    for stop, outcome in (("close", Unreachable), ("cancel", asyncio.CancelledError)):
        device.notifications = asyncio.Queue()
        device.notify({"subscription_response": header()})
        async with aclosing(driver.changes()) as changes:
            await anext(changes)
            waiting = asyncio.ensure_future(anext(changes))
            await driver.partitions()
            await driver.close() if stop == "close" else waiting.cancel()
            with pytest.raises(outcome):
                await waiting


async def test_the_password_is_sent_and_never_shown(device):
    secret = b64encode(b"admin:hunter2").decode()
    device.always["GetPartitionInfoList"] = grpc.StatusCode.INTERNAL
    with pytest.raises(Unreachable, match="scripted") as caught:
        await device.driver(credentials=Credentials(username="admin", password="hunter2")).partitions()
    assert device.metadata["authorization"] == f"Basic {secret}"
    assert secret not in str(caught.value)
    assert len(str(caught.value)) < 300


async def test_proxy_variables_are_ignored(device, dead_port, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{dead_port}")
    monkeypatch.setenv("no_grpc_proxy", "")
    assert (await device.driver().partitions()).domain_uuid == "domain-a"


@pytest.mark.parametrize(
    ("address", "cause"),
    [("grpc://127.0.0.1:{}", "nothing accepts"), ("127.0.0.1:{}", "must be grpcs://"), ("grpc://[", "malformed")],
)
async def test_no_connection(dead_port, address, cause):
    with pytest.raises(Unreachable, match=cause):
        await NmxController(Endpoint(address.format(dead_port))).create(BLUE)


async def test_mutual_tls_with_a_server_name_and_rotation(unstarted, pki, other_pki):
    await unstarted.start(pki.server("nmx.test"), client_ca=pki.ca_file)
    files = Credentials(ca_file=other_pki.ca_file, cert_file=pki.cert_file, key_file=pki.key_file)
    driver = unstarted.driver(credentials=files, server_name="nmx.test")
    with pytest.raises(Unreachable, match="not trusted; check NVLINK_CA_FILE"):
        await driver.create(BLUE)
    shutil.copy(pki.ca_file, other_pki.ca_file)
    await driver.create(BLUE)

    with pytest.raises(Unreachable, match="another name"):
        await unstarted.driver(credentials=files).create(BLUE)
    for broken, cause in [
        (replace(files, cert_file=None, key_file=None), "NVLINK_CERT_FILE"),
        (replace(files, key_file=other_pki.key_file), "NVLINK_KEY_FILE"),
        (replace(files, key_file=pki.cert_file), "NVLINK_KEY_FILE holds no private key"),
        (replace(files, ca_file=pki.ca_file.with_name("gone")), "cannot read NVLINK_CA_FILE"),
    ]:
        with pytest.raises(Unreachable, match=cause):
            await unstarted.driver(credentials=broken, server_name="nmx.test").create(BLUE)
    assert len(unstarted.requests["CreatePartition"]) == 1


async def test_an_expired_certificate(unstarted, pki):
    await unstarted.start(pki.server(expired=True))
    with pytest.raises(Unreachable, match="its TLS certificate has expired"):
        await unstarted.driver(credentials=Credentials(ca_file=pki.ca_file)).partitions()


async def test_tls_to_a_plain_port(device):
    device.address = device.address.replace("grpc:", "grpcs:")
    with pytest.raises(Unreachable, match="scheme"):
        await device.driver().partitions()
