"""A rack's gRPC service."""

import asyncio
import base64
import hmac
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from fabricmgr_adapters.schema import nmx_c_pb2 as pb
from fabricmgr_adapters.simulator import nmxc_reads as reads
from fabricmgr_adapters.simulator.device import Refusal
from fabricmgr_adapters.simulator.events import Subscriber
from fabricmgr_adapters.simulator.hardware import Location
from fabricmgr_adapters.simulator.journal import Call
from fabricmgr_adapters.simulator.rack import Change, Rack, Reference

Context = grpc.aio.ServicerContext[Any, Any]

SERVICE = pb.DESCRIPTOR.services_by_name["NMX_Controller"]
READS: dict[str, Callable[[Rack, Any], Message]] = {
    "GetDomainProperties": reads.domain_properties,
    "GetDomainStateInfo": reads.domain_state,
    "GetComputeNodeInfoList": reads.compute_nodes,
    "GetSwitchNodeInfoList": reads.switch_nodes,
    "GetGpuInfoList": reads.gpus,
    "GetPartitionIdList": reads.partition_ids,
    "GetPartitionInfoList": reads.partitions,
}
WRITES: dict[str, Call] = {
    "CreatePartition": "create",
    "DeletePartition": "delete",
    "AddGpusToPartition": "add",
    "RemoveGpusFromPartition": "remove",
}


class Controller:
    def __init__(self, rack: Rack, login: str | None) -> None:
        self._rack = rack
        self._authorization = b"Basic " + base64.b64encode(login.encode()) if login else None

    def handler(self) -> grpc.GenericRpcHandler:
        handlers = {method.name: self._unary(method.name) for method in SERVICE.methods if method.name != "Subscribe"}
        handlers["Subscribe"] = grpc.unary_stream_rpc_method_handler(
            self._subscribe, pb.SubscribeRequest.FromString, pb.ServerNotification.SerializeToString
        )
        return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)

    def _unary(self, name: str) -> "grpc.RpcMethodHandler[Any, Any]":
        method = SERVICE.methods_by_name[name]
        reply_type = getattr(pb, method.output_type.name)

        async def answer(request: Any, context: Context) -> bytes:
            try:
                await self._admit(name, request.gateway_id, context)
                if name in READS:
                    return await self._read(name, request)
                if name == "Hello":
                    reply = self._hello(request, context.peer())
                else:
                    change = _change(WRITES[name], request)
                    self._check_spelling(change)
                    partition_id = await self._rack.write(*self._rack.prepare(change))
                    reply = reply_type(server_header=self._rack.header(), partition_id={"partition_id": partition_id})
            except Refusal as refusal:
                reply = reply_type(server_header=await self._refuse(refusal, context))
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(answer, getattr(pb, method.input_type.name).FromString)

    async def _admit(self, name: str, gateway: str, context: Context) -> None:
        rack = self._rack
        await rack.admit(name, context.peer())
        if self._authorization:
            given = str(dict(context.invocation_metadata() or ()).get("authorization", ""))
            if not hmac.compare_digest(given.encode(), self._authorization):
                raise Refusal("grpc:UNAUTHENTICATED", "wrong user or password")
        if not gateway:
            raise Refusal(pb.NMX_ST_BADPARAM, "gateway_id is empty")
        if name != "Hello" and self._session(context.peer(), gateway) not in rack.greeted:
            closes = rack.behaviour.without_hello == "unavailable"
            raise Refusal("grpc:UNAVAILABLE" if closes else pb.NMX_ST_CONNECTION_NOT_VALID, "Hello comes first")

    def _check_spelling(self, change: Change) -> None:
        behaviour = self._rack.behaviour
        if behaviour.locations == "refuse" and any(isinstance(member, Location) for member in change.members):
            raise Refusal(pb.NMX_ST_BADPARAM, "GPUs must be named by UID")
        if behaviour.id_and_name == "refuse" and change.call != "create" and change.id and change.name:
            raise Refusal(pb.NMX_ST_BADPARAM, "a partition is addressed by id or by name, not both")

    def _session(self, peer: str, gateway: str) -> tuple[str, str]:
        return peer if self._rack.behaviour.hello_scope == "connection" else "", gateway

    async def _refuse(self, refusal: Refusal, context: Context) -> pb.ServerHeader:
        if isinstance(refusal.code, str):
            await context.abort(grpc.StatusCode[refusal.code.removeprefix("grpc:")], str(refusal))
        return self._rack.header(refusal.code)

    def _hello(self, request: pb.ClientHello, peer: str) -> pb.ServerHello:
        session = self._session(peer, request.gateway_id)
        if request.major_version != pb.PROTO_MSG_MAJOR_VERSION:
            self._rack.greeted.discard(session)
            raise Refusal(pb.NMX_ST_VERSION_MISMATCH, "another major version")
        self._rack.greeted.add(session)
        return pb.ServerHello(
            server_header=self._rack.header(),
            major_version=pb.PROTO_MSG_MAJOR_VERSION,
            minor_version=pb.PROTO_MSG_MINOR_VERSION,
        )

    async def _read(self, name: str, request: Any) -> bytes:
        rack = self._rack
        await rack.read()
        if rack.visible() is not rack.table.rows:  # A passing view is not worth keeping.
            return READS[name](rack, request).SerializeToString()
        request.ClearField("gateway_id")
        key = name + request.SerializeToString().hex()
        if key not in rack.replies:
            rack.replies[key] = READS[name](rack, request).SerializeToString()
        return rack.replies[key]

    async def _subscribe(self, request: pb.SubscribeRequest, context: Context) -> AsyncIterator[pb.ServerNotification]:
        rack = self._rack
        try:
            await self._admit("Subscribe", request.gateway_id, context)
            if rack.behaviour.subscribe != "accept":
                by_code = rack.behaviour.subscribe == "not_supported"
                raise Refusal(pb.NMX_ST_NOT_SUPPORTED if by_code else "grpc:UNIMPLEMENTED", "there is no event stream")
        except Refusal as refusal:
            yield pb.ServerNotification(subscription_response={"server_header": await self._refuse(refusal, context)})
            return
        subscriber = Subscriber(request.gateway_id, request.notify_on_self_change)
        subscriber.queue.put_nowait(pb.ServerNotification(subscription_response={"server_header": rack.header()}))
        rack.events.subscribers.add(subscriber)
        clock, period_s = asyncio.get_running_loop().time, request.heart_beat_rate
        next_beat = clock() + period_s
        try:
            while True:
                try:
                    async with asyncio.timeout_at(next_beat if period_s else None):
                        notification = await subscriber.queue.get()
                except TimeoutError:
                    next_beat = clock() + period_s
                    if rack.behaviour.no_heartbeats:
                        continue
                    notification = pb.ServerNotification(domain_state_info=reads.domain_state(rack, None))
                if notification is None:
                    return
                if rack.awake.is_set() and not rack.behaviour.silent:
                    yield notification
        finally:
            rack.events.subscribers.discard(subscriber)


def _change(call: Call, request: Any) -> Change:
    common = {"id": request.partition_id.partition_id, "name": request.name, "gateway": request.gateway_id}
    members: list[Reference]
    if call == "delete":
        return Change(call, **common)
    if call == "create":
        members = [
            _location(gpu.gpu_location) if gpu.HasField("gpu_location") else gpu.gpu_uid
            for gpu in request.gpu_resource_id
        ]
        limit, resiliency = request.attr.multicast_groups_limit, request.attr.resiliency_mode
        return Change(call, members=members, multicast_limit=limit, resiliency=resiliency, **common)
    members = [*map(_location, request.location_list), *request.gpu_uid]
    return Change(call, members=members, reroute=request.reroute, **common)


def _location(gpu: pb.GpuLocation) -> Location:
    return Location(gpu.loc.chassis_id, gpu.loc.slot_id, gpu.loc.host_id, gpu.gpu_id)
