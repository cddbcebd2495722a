"""Ask a controller, by reads alone, the questions that the driver is built never to depend on."""

from collections.abc import Mapping

import grpc

from fabricmgr.domain.devices import DeviceError, Endpoint
from fabricmgr.domain.dialects import Answer
from fabricmgr_adapters.messages import basic_secret
from fabricmgr_adapters.nmxc import reads, wire
from fabricmgr_adapters.nmxc.channel import open_channel
from fabricmgr_adapters.nmxc.connection import GATEWAY_ID, Connection
from fabricmgr_adapters.schema import nmx_c_pb2 as pb


async def ask(connection: Connection, endpoint: Endpoint, unused: int) -> Mapping[str, Answer]:
    state, _ = await connection.read(*reads.STATE)
    word = wire.CONTROL_PLANE.get(state.control_plane_state, "unknown")
    stranger = await _without_hello(endpoint, f"{GATEWAY_ID}-stranger")
    if stranger.value == "answered":
        scope = Answer(None, "Hello is not needed, so it has no scope.")
    elif (await _without_hello(endpoint, GATEWAY_ID)).value == "answered":
        scope = Answer("gateway", "One Hello serves all of a client's connections.")
    else:
        scope = Answer("connection", "Each connection needs its own Hello.")
    gpus, _ = await connection.read(*reads.GPUS)
    answers = {
        "control_plane": Answer(word, f"Its control plane is {word}."),
        "without_hello": stranger,
        "hello_scope": scope,
        "missing_partition": await _missing_partition(connection, unused),
        "free_partition_id": _free_partition_id(gpus),
    }
    if any(not gpu.gpu_uid for gpu in gpus.gpu_info_list):
        answers["absent_gpus"] = Answer("uid_zero", "The GPUs of an absent tray are listed with UID 0.")
    return answers


async def _without_hello(endpoint: Endpoint, gateway_id: str) -> Answer:
    """Read on a channel of its own, since a controller may hang up on it."""
    credentials = endpoint.credentials
    login = (("authorization", f"Basic {basic_secret(credentials)}"),) if credentials.username else None
    request = pb.GetDomainStateInfoRequest(gateway_id=gateway_id, context=pb.Context())
    async with open_channel(endpoint) as channel:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, pb.DomainStateInfo] = channel.unary_unary(
            "/nmx_c.NMX_Controller/GetDomainStateInfo", response_deserializer=pb.DomainStateInfo.FromString
        )
        try:
            reply = await call(request.SerializeToString(), timeout=endpoint.read_timeout_s, metadata=login)
        except grpc.aio.AioRpcError as error:
            return Answer(error.code().name.lower(), f"A call before Hello gets gRPC status {error.code().name}.")
    if (code := reply.server_header.return_code) == pb.NMX_ST_SUCCESS:
        return Answer("answered", "A call before Hello is answered.")
    return Answer("code", f"A call before Hello gets return code {code}.")


async def _missing_partition(connection: Connection, unused: int) -> Answer:
    method, _, reply = reads.PARTITIONS
    request = pb.GetPartitionInfoListRequest(partition_id_list=[pb.PartitionId(partition_id=unused)], **reads.FROM_US)
    try:
        listed, _ = await connection.read(method, request, reply)
    except DeviceError as error:
        return Answer("error", f"A read of a partition that does not exist fails: {error}.")
    if listed.partition_info_list:
        return Answer("unfiltered", "A read of a partition that does not exist lists others.")
    return Answer("empty", "A read of a partition that does not exist gives an empty list.")


def _free_partition_id(reply: pb.GetGpuInfoListResponse) -> Answer:
    free = [gpu for gpu in reply.gpu_info_list if gpu.gpu_uid and not gpu.partition_id.partition_id]
    if not free:
        return Answer(None, "No GPU was outside every partition.")
    if free[0].HasField("partition_id"):
        return Answer("zero", "A free GPU has partition id 0.")
    return Answer("none", "A free GPU has no partition id.")
