"""Bare clients, so that the simulator is judged by what it puts on the wire and not by the drivers."""

import ssl

import grpc
import httpx

from fabricmgr_adapters.schema import nmx_c_pb2 as pb

METHODS = pb.DESCRIPTOR.services_by_name["NMX_Controller"].methods_by_name
DEFAULT = 32766


def at(slot, gpu):
    return {"loc": {"chassis_id": 1, "slot_id": slot, "host_id": 1}, "gpu_id": gpu}


def code(reply):
    number = reply.server_header.return_code
    return pb.StReturnCode.Name(number).removeprefix("NMX_ST_") if number in pb.StReturnCode.values() else number


def guid(sim, rack=0, tray=0, gpu=0):
    return sim.site["racks"][rack]["nodes"][tray]["hcas"][gpu][0][2:]


def ufm_client(sim, subnet=0, **options):
    url = sim.site["subnets"][subnet]["url"] + "/ufmRestV3"
    options = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False} | options
    return httpx.AsyncClient(base_url=url, headers={"Authorization": f"Basic {sim.token}"}, **options)


class Nmx:
    def __init__(self, sim, rack=0, gateway="test", credentials=None, metadata=None):
        target = sim.site["racks"][rack]["controller"].partition("://")[2]
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self.channel = grpc.aio.secure_channel(target, credentials, options)
        else:
            self.channel = grpc.aio.insecure_channel(target, options)
        self.gateway = gateway
        self.metadata = metadata

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.channel.close()

    def call(self, method, timeout=20, **fields):
        described = METHODS[method]
        request, reply = getattr(pb, described.input_type.name), getattr(pb, described.output_type.name)
        shape = self.channel.unary_stream if method == "Subscribe" else self.channel.unary_unary
        stub = shape(f"/nmx_c.NMX_Controller/{method}", request.SerializeToString, reply.FromString)
        return stub(request(**{"gateway_id": self.gateway} | fields), timeout=timeout, metadata=self.metadata)

    async def hello(self, **fields):
        return code(await self.call("Hello", **{"major_version": 2, "minor_version": 20} | fields))

    async def create(self, id, name, gpus=(), limit=0, **fields):
        members = [{"gpu_uid" if isinstance(gpu, int) else "gpu_location": gpu} for gpu in gpus]
        fields |= {"name": name, "gpu_resource_id": members, "attr": {"multicast_groups_limit": limit}}
        return code(await self.call("CreatePartition", partition_id={"partition_id": id}, **fields))

    async def delete(self, id, **fields):
        return code(await self.call("DeletePartition", partition_id={"partition_id": id}, **fields))

    async def add(self, id, gpus, method="AddGpusToPartition", reroute=True):
        members = {"gpu_uid" if gpus and isinstance(gpus[0], int) else "location_list": gpus}
        return code(await self.call(method, partition_id={"partition_id": id}, reroute=reroute, **members))

    async def remove(self, id, gpus):
        return await self.add(id, gpus, "RemoveGpusFromPartition")

    async def gpus(self):
        return (await self.call("GetGpuInfoList", attr=pb.NMX_GPU_ATTR_ALL)).gpu_info_list

    async def partitions(self):
        reply = await self.call("GetPartitionInfoList")
        return {info.partition_id.partition_id: info for info in reply.partition_info_list}
