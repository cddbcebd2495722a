"""The replies of a controller's read calls."""

import zlib
from typing import Any

from fabricmgr_adapters.schema import nmx_c_pb2 as pb
from fabricmgr_adapters.simulator.device import Refusal
from fabricmgr_adapters.simulator.hardware import SWITCH_SLOTS, Gpu, Node
from fabricmgr_adapters.simulator.rack import MULTICAST_GROUPS, Partition, Rack

NO_TRAY_INDEX = 2**64 - 1
PARTITION_TYPES = {
    None: pb.NMX_PARTITION_TYPE_UNDEFINED,
    "location": pb.NMX_PARTITION_TYPE_LOCATION_BASED,
    "uid": pb.NMX_PARTITION_TYPE_GPUUID_BASED,
}


def domain_properties(rack: Rack, _: object) -> pb.DomainProperties:
    return pb.DomainProperties(
        server_header=rack.header(),
        max_compute_nodes=18,
        max_gpus_per_compute_node=4,
        max_switch_nodes=len(SWITCH_SLOTS) * rack.nodes[-1].chassis,
        max_num_partitions=rack.behaviour.max_partitions,
        max_multicast_groups=MULTICAST_GROUPS,
    )


def domain_state(rack: Rack, _: object) -> pb.DomainStateInfo:
    return pb.DomainStateInfo(
        server_header=rack.header(),
        control_plane_state=f"NMX_CONTROL_PLANE_STATE_{rack.behaviour.control_plane.upper()}",
        available_multicast_groups=rack.free_multicast_groups(),
        nmx_controller_health=f"NMX_CONTROLLER_HEALTH_{rack.behaviour.controller_health.upper()}",
    )


def compute_nodes(rack: Rack, _: object) -> pb.GetComputeNodeInfoListResponse:
    reply = pb.GetComputeNodeInfoListResponse(server_header=rack.header())
    partition_of = _partition_ids(rack)
    for node in rack.nodes:
        if not node.present:
            reply.node_info_list.add(loc=_tray(rack, node))
            continue
        failed = sum(gpu.health == "no_nvlink" for gpu in node.gpus)
        health = "UNHEALTHY" if failed == len(node.gpus) else "DEGRADED" if failed else "HEALTHY"
        ids = sorted({partition_of[gpu] for gpu in node.gpus if gpu in partition_of})
        reply.node_info_list.add(
            loc=_tray(rack, node),
            num_gpus=len(node.gpus),
            node_health=f"NMX_COMPUTE_NODE_HEALTH_{health}",
            partition_id_list=[{"partition_id": partition_id} for partition_id in ids],
        )
    return reply


def switch_nodes(rack: Rack, _: object) -> pb.GetSwitchNodeInfoListResponse:
    reply = pb.GetSwitchNodeInfoListResponse(server_header=rack.header())
    for chassis in range(1, rack.nodes[-1].chassis + 1):
        for index, slot in enumerate(SWITCH_SLOTS):
            tray = Node("", rack.name, 0, chassis, slot, index)
            reply.node_info_list.add(loc=_tray(rack, tray), node_health=pb.NMX_SWITCH_NODE_HEALTH_HEALTHY)
    return reply


def gpus(rack: Rack, request: pb.GetGpuInfoListRequest) -> pb.GetGpuInfoListResponse:
    partition_of = _partition_ids(rack)
    chosen = [gpu for gpu in rack.gpus.values() if gpu.node.present or rack.behaviour.absent_gpus == "uid_zero"]
    if request.attr == pb.NMX_GPU_ATTR_LOCATION:
        place = request.loc.chassis_id, request.loc.slot_id, request.loc.host_id
        chosen = [gpu for gpu in chosen if gpu.location[:3] == place]
    elif request.attr == pb.NMX_GPU_ATTR_PARTITION_ID:
        chosen = [gpu for gpu in chosen if partition_of.get(gpu, 0) == request.partition_id.partition_id]
    elif request.attr != pb.NMX_GPU_ATTR_ALL:
        raise Refusal(pb.NMX_ST_BADPARAM, "attr is undefined")
    reply = pb.GetGpuInfoListResponse(server_header=rack.header())
    trays = {node: _tray(rack, node) for node in rack.nodes}
    for gpu in chosen:
        info = reply.gpu_info_list.add(loc=trays[gpu.node], gpu_id=gpu.index + 1)
        if gpu.node.present:
            info.gpu_uid = gpu.uid
            info.gpu_health = getattr(pb, f"NMX_GPU_HEALTH_{gpu.health.upper()}")
        if gpu in partition_of or rack.behaviour.free_partition_id == "zero":
            info.partition_id.partition_id = partition_of.get(gpu, 0)
    return reply


def partition_ids(rack: Rack, request: pb.GetPartitionIdListRequest) -> pb.GetPartitionIdListResponse:
    if request.info_attr != pb.NMX_PARTITION_INFO_ATTR_ALL:
        raise Refusal(pb.NMX_ST_BADPARAM, "info_attr is undefined")
    reply = pb.GetPartitionIdListResponse(server_header=rack.header())
    for partition in rack.visible().values():
        reply.partition_list.add(partition_id={"partition_id": partition.id}, num_gpus=len(partition.members))
    return reply


def partitions(rack: Rack, request: pb.GetPartitionInfoListRequest) -> pb.GetPartitionInfoListResponse:
    ids = {wanted.partition_id for wanted in request.partition_id_list}
    names = set(request.partition_name_list)
    chosen = [p for p in rack.visible().values() if p.id in ids or p.name in names or not (ids or names)]
    if rack.behaviour.missing_partition == "error":
        if ids - {partition.id for partition in chosen}:
            raise Refusal(pb.NMX_ST_PARTITION_ID_NOT_IN_USE, "no such partition")
        if names - {partition.name for partition in chosen}:
            raise Refusal(pb.NMX_ST_PARTITION_NAME_NOT_IN_USE, "no such partition")
    listed = [_partition(partition, rack.behaviour.partition_health) for partition in chosen]
    return pb.GetPartitionInfoListResponse(server_header=rack.header(), partition_info_list=listed)


def _partition(partition: Partition, health: str) -> pb.PartitionInfo:
    attr: Any = {"resiliency_mode": partition.resiliency, "multicast_groups_limit": partition.multicast_limit}
    info = pb.PartitionInfo(
        partition_id={"partition_id": partition.id},
        name=partition.name,
        num_gpus=len(partition.members),
        health=f"NMX_PARTITION_HEALTH_{health.upper()}",
        partition_type=PARTITION_TYPES[partition.kind],
        attr=attr,
    )
    uids = []
    for gpu, uid in partition.members.items():
        chassis, slot, host, gpu_id = (0, 0, 0, 0) if partition.is_stale(gpu) else gpu.location
        info.gpu_location_list.add(loc=pb.Location(chassis_id=chassis, slot_id=slot, host_id=host), gpu_id=gpu_id)
        uids.append(uid if partition.kind == "uid" else gpu.uid if gpu.node.present else 0)
    info.gpu_uid_list.extend(sorted(uids))  # The two lists do not line up on real controllers either.
    return info


def _partition_ids(rack: Rack) -> dict[Gpu, int]:
    return {gpu: partition.id for partition in rack.visible().values() for gpu in partition.members}


def _tray(rack: Rack, node: Node) -> pb.LocationInfo:
    location = pb.Location(chassis_id=node.chassis, slot_id=node.slot, host_id=1)
    if not node.present:
        return pb.LocationInfo(tray_index=NO_TRAY_INDEX, location=location)
    serial = f"18{zlib.crc32(rack.serial.encode()):010}{node.chassis}"
    return pb.LocationInfo(chassis_serial_number=serial, tray_index=node.tray, location=location)
